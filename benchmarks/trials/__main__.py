"""Run experiments with known truth through `modcall.call`, and report how it does."""

import argparse
import ast
import json
import os
import sys
from pathlib import Path

# Each process has one core. The libraries read these when they are first imported.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(variable, "1")

from . import report  # noqa: E402
from .ablations import ABLATIONS  # noqa: E402
from .backgrounds import BACKGROUNDS, RUNS  # noqa: E402
from .checkout import ROOT, StartError  # noqa: E402
from .designs import SEALED_SEEDS  # noqa: E402
from .kinds import KINDS, choose_trials, draw_trial  # noqa: E402
from .running import Setup, run_trials  # noqa: E402


def parse(arguments):
    kinds = "".join(f"\n  {name:14}{kind.trials:4}  {kind.summary}" for name, kind in KINDS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.trials",
        description=__doc__,
        epilog=f"kinds, and how many of each the whole set has:{kinds}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument_group("which trials").add_argument
    add("names", nargs="*", type=named_trial, metavar="TRIAL", help="such as sites-17")
    add("--kinds", nargs="+", default=(), choices=KINDS, metavar="KIND")
    add("--backgrounds", nargs="+", default=(), choices=[*BACKGROUNDS | RUNS], metavar="NAME")
    add("--count", type=int, help="this many trials, a balanced sample (default: the whole set)")
    add("--first-seed", type=int, default=0, help="where each kind's seeds start")
    add("--sealed", action="store_true", help="the sealed seeds and backgrounds")
    add("--list", action="store_true", help="print the trials' designs, and run nothing")
    add = parser.add_argument_group("what is tested").add_argument
    add("--checkout", type=Path, default=ROOT, help="the code under test (default: this)")
    add("--ablate", nargs="+", default=(), choices=ABLATIONS, help="switch these off")
    add("--set", action="append", default=[], type=assignment, metavar="DOTTED.NAME=EXPRESSION")
    add("--option", action="append", default=[], type=assignment, metavar="KEYWORD=VALUE")
    add = parser.add_argument_group("running").add_argument
    add("--processes", type=int, default=os.cpu_count())
    add("--home", type=Path, default=Setup.home, help="where files go (default: build/trials)")
    add("--rows", type=Path, help="save a JSON line for each trial (default: HOME/rows.jsonl)")
    add("--cache", action="store_true", help="keep the inputs for later runs, about 3 MB a trial")
    add("--keep", action="store_true", help="keep inputs, results and repeat.sh in HOME/kept")
    add("--timeout", type=float, default=Setup.timeout, help="seconds for one command")
    add = parser.add_argument_group("reporting").add_argument
    add("--report", nargs="+", type=Path, metavar="ROWS", help="print saved rows, and run nothing")
    add("--by", nargs="+", default=["kind"], metavar="FIELD", help="such as table or prevalence")
    add("--worst", type=int, default=10, metavar="N", help="list this many of the worst trials")
    return parser.parse_args(arguments)


def named_trial(name):
    kind, _, seed = name.rpartition("-")
    if kind not in KINDS or not seed.isdigit():
        raise argparse.ArgumentTypeError(f"{name} is not a kind and a seed, such as sites-17")
    return draw_trial(kind, int(seed))


def assignment(text):
    name, value = text.split("=", 1)
    return name, value


def literal(text):
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def run(trials, options):
    replacements = {name: text for one in options.ablate for name, text in ABLATIONS[one].items()}
    setup = Setup(
        checkout=options.checkout.resolve(),
        home=options.home.resolve(),
        replacements=replacements | dict(options.set),
        options={name: literal(text) for name, text in options.option},
        cache=options.cache,
        keep=options.keep,
        timeout=options.timeout,
    )
    for trial in trials:
        if (real := RUNS.get(trial.design.background)) and not real.reads.exists():
            sys.exit(
                f"error: {trial.name} needs {real.reads}; set MODCALL_DATA; see docs/trials.md"
            )
    path, rows = options.rows or setup.home / "rows.jsonl", []
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", buffering=1) as saved:
        try:
            for row in run_trials(trials, setup, min(options.processes, len(trials))):
                rows.append(row)
                print(json.dumps(row), file=saved)
                if sys.stderr.isatty():
                    print(f"{len(rows)} of {len(trials)} trials", end="\r", file=sys.stderr)
                if options.keep:
                    print((setup.home / "kept" / row["name"] / "repeat.sh").read_text())
        except KeyboardInterrupt:
            print(f"Stopped after {len(rows)} of {len(trials)} trials", file=sys.stderr)
        except StartError as error:
            sys.exit(f"error: {error}")
    return rows


def main(arguments=None):
    options = parse(arguments)
    if options.report:
        rows = [
            json.loads(line) for path in options.report for line in path.read_text().splitlines()
        ]
        rows = [row for row in rows if row["kind"] in (options.kinds or KINDS)]
        rows = [
            row for row in rows if row["background"] in (options.backgrounds or BACKGROUNDS | RUNS)
        ]
    else:
        first_seed = options.first_seed + options.sealed * SEALED_SEEDS
        trials = options.names or choose_trials(
            options.kinds,
            backgrounds=options.backgrounds,
            count=options.count,
            first_seed=first_seed,
        )
        if options.list:
            print("\n".join(f"{trial.name}: {trial.describe()}" for trial in trials))
            return
        rows = run(trials, options) if trials else []
    if not rows:
        sys.exit("error: no trial fits these options")
    parts = [report.table(rows, field) for field in options.by]
    print(*parts, report.target_table(rows), report.worst(rows, options.worst), sep="\n\n")


if __name__ == "__main__":
    main()
