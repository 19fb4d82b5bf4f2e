"""The command line. Each command is the function `command` of the module named after it."""

import gc
import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import modcall
from modcall.cli import limits
from modcall.errors import ModcallError, UsageError

_GROUPS = {
    "Find and measure modifications": ("scan", "call", "compare", "plot", "merge"),
    "Make k-mer tables and signal models": ("list", "predict-model", "learn", "fit-context"),
    "Plan, check and export": ("simulate", "evaluate", "align"),
    "Repeat the experiments of Ding et al. 2021": (
        "experiment",
        "explain",
        "select-sites",
        "select-reads",
    ),
}
"""The commands, under the headings of `modcall --help`."""
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)
_SECONDS_TO_STOP = 10


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value of an option that takes one. The parser would keep the last."""
        _, _, given = self.make_parser(ctx).parse_args(args=[*args])
        for option, times in Counter[Any](given).items():
            if times > 1 and not option.multiple and (option.secondary_opts or not option.is_flag):
                names = " or ".join(option.opts + option.secondary_opts)
                raise UsageError(
                    f"{names} is given {times} times, but takes one value; give it once"
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        limits.check_limit()
        return super().invoke(ctx)


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [*COMMANDS]  # The name `list` is taken here by the module of `modcall list`.

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in _GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), self.get_command(ctx, name).short_help) for name in names]
                )

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"modcall.cli.{cmd_name.replace('-', '_')}")
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        summary = (module.command.__doc__ or "").partition("\n")[0]
        single.command(cmd_name, cls=_Command, short_help=summary)(module.command)
        return typer.main.get_command(single)


app = typer.Typer(
    cls=_LazyCommands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"modcall {modcall.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Call nucleotide modifications in nanopore signal, starting from a chemical structure.

    \b
    Examples:
      modcall scan --reads pod5/ --bam reads.bam --reference ref.fa -o scan
      modcall call --reads pod5/ --bam reads.bam --reference ref.fa --motif CG -o calls
      modcall predict-model --mod 5hmC -o 5hmC.model
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    log = logging.getLogger("modcall")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        limits.fit_to_limit()
        app(args=argv, prog_name="modcall")
    except SystemExit as stop:
        return int(stop.code or 0)
    except ModcallError as error:
        log.error("error: %s", error)
        return error.exit_status
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        log.error("error: %s%s", where, error.strerror or error)
        return ModcallError.exit_status
    except Exception as error:
        if not (isinstance(error, MemoryError) or limits.is_nearly_full()):
            raise
        log.error("error: %s", limits.out_of_memory())
        return ModcallError.exit_status
    finally:
        log.removeHandler(handler)
    return 0


def run() -> None:
    # Idle OpenBLAS threads would otherwise keep using CPU time for a while.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _on_stop(_unwind)
    # Imports make many objects and no garbage. Collecting less often saves a tenth of a second.
    gc.set_threshold(100_000)
    status = main()
    _on_stop(signal.SIG_DFL)  # Python's handler could not stop a library that hangs at exit.
    gc.freeze()
    sys.exit(status)


def _on_stop(action: Any) -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, action)


def _unwind(number: int, frame: object) -> None:
    """Exit through an exception on SIGTERM or SIGHUP, so that scratch files are removed.

    Checkpoints are kept, and the same command resumes from them.
    """
    _on_stop(signal.SIG_IGN)
    signal.alarm(_SECONDS_TO_STOP)  # in case a library swallows the exception
    sys.exit(128 + number)
