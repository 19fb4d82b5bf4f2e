"""Run modcall's commands for the trials, in a process that imports the checkout under test.

python -P serve.py REPLACEMENTS

Each line of input is a JSON request, and is answered by a line of output. This file imports nothing
of the trials, so that it works beside any release. REPLACEMENTS is a JSON object; see ablations.py.
"""

import ast
import importlib
import json
import logging
import os
import sys
import traceback
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path


class Replacing(SourceFileLoader):
    """Loads a module with an assignment inserted after the definition of each replaced name."""

    def __init__(self, name, path, replacements):
        super().__init__(name, path)
        self.replacements = replacements

    def get_code(self, fullname):
        tree = ast.parse(self.get_source(fullname))
        for target, expression in self.replacements.items():
            name, *attributes = target.split(".")
            place = _definition(tree.body, name)
            inner = getattr(tree.body[place], "body", []) if place is not None else []
            if place is None or any(_definition(inner, one) is None for one in attributes):
                sys.exit(f"error: {fullname} does not define {target}")
            tree.body[place + 1 : place + 1] = ast.parse(f"{target} = {expression}").body
        return compile(tree, self.path, "exec")


def _definition(statements, name):
    """The place of the last statement that defines or assigns the name."""
    for place, statement in reversed(list(enumerate(statements))):
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Pass())]
        assigned = {getattr(node, "id", None) for target in targets for node in ast.walk(target)}
        if name in (getattr(statement, "name", None), *assigned):
            return place
    return None


class Finder:
    def __init__(self, by_module):
        self.by_module = by_module

    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name in self.by_module else None
        if spec:
            spec.loader = Replacing(name, spec.origin, self.by_module[name])
        return spec


def apply(replacements):
    root, by_module = Path(PathFinder.find_spec("modcall").origin).parents[1], {}
    for dotted, expression in replacements.items():
        parts, depth = dotted.split("."), 0
        while root.joinpath(*parts[: depth + 1]).is_dir() and depth < len(parts):
            depth += 1
        depth += root.joinpath(*parts[: depth + 1]).with_suffix(".py").is_file()
        if not 0 < depth < len(parts):
            sys.exit(f"error: {dotted} is not a name in a module of {root}")
        by_module.setdefault(".".join(parts[:depth]), {})[".".join(parts[depth:])] = expression
    sys.meta_path.insert(0, Finder(by_module))
    for module in by_module:
        importlib.import_module(module)


class Messages(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.texts = []

    def emit(self, record):
        self.texts.append(record.getMessage())


def answer(command, options):
    import modcall

    logger, messages, reply = logging.getLogger("modcall"), Messages(), {"outcome": "done"}
    logger.addHandler(messages)
    before = sum(os.times()[:4])
    try:
        getattr(modcall, command)(**options)
    except modcall.ModcallError as error:
        reply = {"outcome": "refused", "message": str(error)}
    except Exception:
        reply = {"outcome": "crashed", "message": traceback.format_exc()}
    logger.removeHandler(messages)
    return reply | {"warnings": messages.texts, "cpu": round(sum(os.times()[:4]) - before, 2)}


def main():
    # Whatever a library prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    apply(json.loads(sys.argv[1]))
    print("ready", file=answers)
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), file=answers)


if __name__ == "__main__":
    main()
