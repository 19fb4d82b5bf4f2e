"""Running signalAlign's two programs on one read at a time, in a scratch folder."""

import logging
import shutil
import signal
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np

from modcall.chemistry.bases import UNKNOWN, decode
from modcall.engines.base import from_posteriors
from modcall.engines.results import SiteEvidence
from modcall.engines.signalalign import inputs
from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.formats.signalalign import read_posteriors
from modcall.reads.read import Candidates, Read
from modcall.tables.letters import distinct_letters
from modcall.tables.table import KmerTable, parent_codes
from modcall.tables.writing import check_format, write_table

log = logging.getLogger(__name__)

_EVENTS = "/Analyses/Events"
_TIMEOUT_SECONDS = 1800
_CANNOT_START = (126, 127)
"""Exit statuses of the loader and the shell, as for a missing shared library."""
_ERROR_LINES = 3
_MIN_CORRELATION = 0.75
"""The least correlation of a read's events with their k-mers' levels.

It is 0.9 or more on real reads, and 0.3 to 0.6 on signal from another sequence.
"""


class SignalAlignEngine:
    """Scores reads with an installed signalAlign, found in `bin_dir` or on the PATH."""

    def __init__(self, table: KmerTable, bin_dir: Path | None = None) -> None:
        check_format(table.chemistry, table.modifications, "signalalign")
        self._table = table
        self._is_rna = table.chemistry.molecule == "rna"
        self._programs = {
            name: _find(name, bin_dir) for name in ("kmerEventAlign", "signalMachine")
        }

    @property
    def departures(self) -> dict[str, str]:
        """Why its calls can differ from those of signalAlign's own driver, for `run.json`."""
        return {
            "table": (
                "signalAlign is given modcall's table. A table from elsewhere, signalAlign's own "
                "included, is refitted, and rows that only repeat an unmodified level are replaced"
            ),
            "uncertainty": "the table's uncertainty is ignored, so a predicted table calls poorly",
            "constraint_trim": (
                f"lowered from {inputs.TRIMS[0]} to as little as {inputs.TRIMS[-1]} on any read "
                f"that would have over {inputs.MAX_UNANCHORED} bases without an anchor"
            ),
            "reads": (
                "a read is skipped if its events correlate with their k-mers' levels at "
                f"{_MIN_CORRELATION} or less"
            ),
        }

    def prepare(self) -> None:
        """Write the model once, for all workers."""
        _ = self._shared

    def score(self, read: Read, candidates: Candidates) -> SiteEvidence:
        if (read.basecall_index >= 0).sum() < 2 * self._table.k:
            raise ReadSkipped("alignment too short")
        with tempfile.TemporaryDirectory(prefix="modcall-") as scratch:
            folder = Path(scratch)
            self._write_events(read, folder)
            posteriors = self._align(read, candidates, folder)
        letters = distinct_letters(self._table.modifications)
        scores = np.full((len(candidates.index), len(letters)), np.nan, np.float32)
        for row, index in enumerate(candidates.index.tolist()):
            around = read.bases[max(index + 1 - self._table.k, 0) : index + self._table.k]
            if index in posteriors and UNKNOWN not in around:
                scores[row] = [posteriors[index].get(letter, 0) for letter in letters]
        parents = parent_codes(self._table.modifications)[4:]
        return from_posteriors(scores, read.bases[candidates.index, None] == parents)

    @cached_property
    def _shared(self) -> tempfile.TemporaryDirectory[str]:
        shared = tempfile.TemporaryDirectory(prefix="modcall-")
        write_table(self._table, Path(shared.name, "table.model"), "signalalign")
        return shared

    def _write_events(self, read: Read, folder: Path) -> None:
        # Imported late, so that reading signalAlign's output does not load HDF5.
        import h5py

        from modcall.reads.fast5_writing import write_single_fast5

        basecall = inputs.without_unknowns(read.basecall)
        (folder / "read.fa").write_text(inputs.fasta_text(basecall))
        write_single_fast5(folder / "read.fast5", read.id, read.signal, 0, {}, {"run_id": "none"})
        # -w keeps the reads that fail its quality checks, as signalAlign's own driver does.
        result = self._run("kmerEventAlign", f"-f read.fast5 -n read.fa -p {_EVENTS} -w -m", folder)
        with h5py.File(folder / "read.fast5", locking=False) as file:
            if _EVENTS not in file:
                raise self._failure("kmerEventAlign", result)
            events = file[_EVENTS][()]
        sequence = decode(basecall[::-1] if self._is_rna else basecall)
        (folder / "read.npRead").write_text(inputs.npread_text(events, sequence, self._table.k))

    def _align(
        self, read: Read, candidates: Candidates, folder: Path
    ) -> dict[int, dict[str, float]]:
        """The probability of each letter, by index into the read's bases."""
        bases = inputs.without_unknowns(read.bases)
        (folder / "reference.fa").write_text(inputs.fasta_text(bases, candidates.index))
        (folder / "read.cigar").write_text(inputs.cigar_text(read))
        (folder / "ambiguity").write_text(inputs.ambiguity_text(self._table.modifications))
        # Full output (-s 0), because variantCaller output has room for one kind of site.
        options = "-s 0 -q read.npRead -p read.cigar -f reference.fa -a ambiguity -u rows.tsv"
        options += (
            f" -L {inputs.NAME} -n {inputs.NAME} -D 0.01 -g 100 -m {inputs.anchor_trim(read)} -T"
        )
        result = self._run("signalMachine", options, folder)
        if "SUCCESS" not in result.stderr:
            raise self._failure("signalMachine", result)
        _check_fit(folder / "rows.tsv")
        sites = read_posteriors(folder / "rows.tsv", every_kmer=True)
        return {site.position: site.probabilities for site in sites}

    def _run(self, program: str, options: str, folder: Path) -> subprocess.CompletedProcess[str]:
        """Run a program with options that end in the one for the model."""
        model = str(Path(self._shared.name, "table.model"))
        command = [self._programs[program], *options.split(), model, *["--rna"] * self._is_rna]
        try:
            result = subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise ReadSkipped(f"signalAlign's {program} did not finish") from error
        except OSError as error:
            raise ModcallError(f"cannot run {command[0]}: {error.strerror}") from error
        if result.returncode in _CANNOT_START:
            raise ModcallError(
                f"cannot run {command[0]}: {_own_error(result)}\n"
                "  check signalAlign's installation and LD_LIBRARY_PATH"
            )
        if result.returncode:
            raise self._failure(program, result)
        return result

    def _failure(self, program: str, result: subprocess.CompletedProcess[str]) -> ReadSkipped:
        """Reads are counted by a fixed phrase, so the program's own words go to the log, once."""
        try:
            # A file marks the failure as reported, so that all workers know of it.
            Path(self._shared.name, f"{program}.failed").touch(exist_ok=False)
            log.warning("warning: %s failed on a read: %s", program, _own_error(result))
        except FileExistsError:
            log.debug("%s: %s", program, _own_error(result))
        return ReadSkipped(f"signalAlign's {program} failed")


def _own_error(result: subprocess.CompletedProcess[str]) -> str:
    """The last lines that a program wrote, and how it ended."""
    lines = (result.stderr.strip() or result.stdout.strip()).splitlines()[-_ERROR_LINES:]
    status = result.returncode
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return "\n  ".join(line[:300] for line in lines or ["it gave no message"]) + f" ({ending})"


def _check_fit(rows: Path) -> None:
    """signalAlign reports success, and calls, even for signal from another sequence."""
    lines = rows.read_text().splitlines()
    if len(lines) > 2:
        seen, expected = np.loadtxt(lines, usecols=(6, 14), unpack=True)
        if np.ptp(expected) and np.corrcoef(seen, expected)[0, 1] > _MIN_CORRELATION:
            return
    raise ReadSkipped("signal does not fit the reference")


def _find(program: str, bin_dir: Path | None) -> str:
    found = shutil.which(program, path=bin_dir)
    if found is None:
        raise UsageError(
            f"cannot find signalAlign's {program} "
            + (f"in {bin_dir}" if bin_dir else "on the PATH")
            + "; see https://github.com/UCSC-nanopore-cgl/signalAlign for how to install it"
        )
    return str(Path(found).absolute())
