"""The inputs of a run, opened once: signal, alignments, reference and sites."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.chemistry.detection import choose_chemistry
from modcall.chemistry.modifications import Modification
from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.files import kept, writing
from modcall.reads import loci, reasons
from modcall.reads.alignments import Alignments
from modcall.reads.bam_files import is_unaligned
from modcall.reads.basecalls import is_fastq
from modcall.reads.ids import hash_ids, uuid_in
from modcall.reads.inputs import Inputs, read_id_list
from modcall.reads.loci import Locus
from modcall.reads.read import Candidates, Read
from modcall.reads.records import attach_signal, load_kernel, parse_record, trim
from modcall.reads.reference import Reference
from modcall.reads.regions import describe_regions, parse_region
from modcall.reads.rows import BLOCK_ROWS, Rows, join_rows
from modcall.reads.signals.base import DAMAGE
from modcall.reads.signals.index import Location, SignalIndex, describe_damage
from modcall.reads.speed import check_speed
from modcall.reads.supplementary import MinMapq, Part, linked_parts, own_bases
from modcall.reads.targets import WHOLE_READS, Targets, make_targets
from modcall.workers import Fatal, available_cores

log = logging.getLogger(__name__)

_FILES_NAMED = 10
_READS_PRELOADED = 128


class Entry(NamedTuple):
    """One alignment, before its record and signal are loaded."""

    locus: Locus
    location: Location | None
    reason: str | None
    """Why the alignment will be skipped, if that is known already."""


class DamagedSignal(ReadSkipped):
    def __init__(self, cause: str) -> None:
        super().__init__(reasons.DAMAGED)
        self.cause = cause


class ReadSet:
    """Use as a context manager. For example:

    with ReadSet(Inputs(reads=[Path("pod5")], motifs=["CG"])) as reads:
        targets = reads.targets(modifications)
        for read, candidates in reads.iterate(targets):
            ...

    Lists of the reads, and copies of inputs that need one, go to a temporary folder. Given
    `folder` they go there, and a later run with the same inputs and folder reuses them.

    If `inputs` pools those of several `samples`, `by_sample` gives each one's reads. Given a `tag`,
    `by_label` gives the reads that have each of its values.
    """

    def __init__(
        self,
        inputs: Inputs,
        *,
        threads: int | None = None,
        strict: bool = False,
        folder: Path | None = None,
        samples: Sequence[Inputs] = (),
        tag: str | None = None,
    ) -> None:
        self.inputs = inputs = inputs.completed()
        self.threads = threads or available_cores()
        self.strict = strict
        self.damaged: dict[Path, str] = {}
        self._targets: dict[tuple[Modification, ...], Targets] = {}
        self.skipped: Counter[str] = Counter()
        """How many reads `iterate` has skipped for each reason."""
        self._listed = read_id_list(inputs.read_list) if inputs.read_list else None
        files = inputs.signal_files
        self._samples, self._has_file = samples, _flag_files(files, samples)
        with ExitStack() as stack:
            if folder is None:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modcall-")))
            folder.mkdir(exist_ok=True)
            self.reference = stack.enter_context(Reference(cast(Path, inputs.reference), folder))
            regions = [parse_region(text, self.reference.lengths) for text in inputs.regions]
            with writing(folder, "a list of the reads"):
                self.signals = stack.enter_context(
                    closing(SignalIndex(files, folder, self.threads))
                )
                self._check_signals()
                self.chemistry = choose_chemistry(self.signals.runs, inputs.chemistry)
                self.min_mapq = MinMapq.of(inputs.min_mapq, self.chemistry.molecule)
                owners, aligned = zip(*self._aligned_files(folder), strict=True)
                self.alignments = Alignments(
                    aligned, self.reference, regions, folder, self.threads, owners, tag
                )
            stack.callback(self.alignments.close)
            self._warn_of_split_reads()
            load_kernel()
            check_speed(self)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def regions(self) -> list[str]:
        """The run's regions as users type them. The list is empty if they cover the whole
        reference."""
        return describe_regions(self.alignments.regions, self.alignments.lengths)

    def by_sample(self) -> list[Self]:
        """A read set for each sample. They share this set's files, so only it is closed."""
        parts = self.alignments.split("sample", range(len(self._samples)))
        counts = self.signals.counts(self._has_file)
        return [*map(self._part, self._samples, parts, counts)]

    def by_label(self, labels: Sequence[bytes]) -> list[Self]:
        """A read set for each label. Unaligned reads have no label, so none of the sets counts
        them."""
        return [self._part(self.inputs, part, 0) for part in self.alignments.split("label", labels)]

    def _part(self, inputs: Inputs, alignments: Alignments, signal_count: int) -> Self:
        part, own = copy(self), set(inputs.signal_files)
        part.inputs, part.alignments, part.skipped = inputs, alignments, Counter()
        part.signals = copy(self.signals)
        part.signals.count = signal_count
        part.damaged = {path: cause for path, cause in self.damaged.items() if path in own}
        return part

    def targets(self, modifications: Sequence[Modification]) -> Targets:
        """The sites and motifs at which to call these modifications. With none, reads are taken
        whole."""
        sites, motifs = self.inputs.sites or None, self.inputs.motifs
        if (key := tuple(modifications)) not in self._targets:
            self._targets[key] = make_targets(
                key, self.reference, sites, motifs, self.alignments.regions
            )
        return self._targets[key]

    def iterate(
        self, targets: Targets, entries: Iterable[Entry] | None = None
    ) -> Iterator[tuple[Read, Candidates]]:
        """Each read that has a wanted site, in reference order; or those of the given entries."""
        waiting = iter(self.entries(targets) if entries is None else entries)
        while some := list(islice(waiting, _READS_PRELOADED)):
            self.preload(some)
            for entry in some:
                try:
                    yield self.load(entry, targets)[1:]
                except ReadSkipped as skipped:
                    self.skipped[str(skipped)] += 1
                    if isinstance(skipped, DamagedSignal):
                        self.report_damage(self.file_of(entry), skipped.cause)

    def sample(self, targets: Targets, size: int, seed: int) -> list[Entry]:
        """At most `size` usable entries. The draw depends on the seed and the ids alone."""
        best = self.alignments.rows.read(0, 0)
        for rows in self.alignments.rows.blocks():
            if len(best) == size:
                worst = hash_ids(best["read_id"][-1:], seed)
                rows = rows[hash_ids(rows["read_id"], seed) < worst]
            best = self.first_usable(join_rows([best, rows]), targets, size, seed)
        return sorted(self.entries_of(best, targets))

    def first_usable(self, rows: Rows, targets: Targets, size: int, seed: int) -> Rows:
        """Up to `size` of these rows, in a seeded order, without those that would be skipped."""
        order = hash_ids(rows["read_id"], seed).argsort(kind="stable")
        usable: list[int] = []
        for start in range(0, len(order), step := min(max(size, 1000), BLOCK_ROWS)):
            some = order[start : start + step]
            usable += some[[not at.reason for at in self.entries_of(rows[some], targets)]].tolist()
            if len(usable) >= size:
                break
        return rows[usable[:size]]

    def entries(self, targets: Targets) -> Iterator[Entry]:
        """Every primary and supplementary alignment that touches the regions, once."""
        for rows in self.alignments.rows.blocks():
            yield from self.entries_of(rows, targets)

    def entries_of(self, rows: Rows, targets: Targets) -> list[Entry]:
        found = loci.to_loci(rows)
        locations = self.signals.locate([locus.signal_id for locus in found])
        missing = [number for number, location in enumerate(locations) if not location]
        plain = {n: uuid for n in missing if (uuid := uuid_in(found[n].signal_id))}
        for number, location in zip(plain, self.signals.locate([*plain.values()]), strict=True):
            if location:
                found[number] = found[number]._replace(signal_id=plain[number])
                locations[number] = location
        if self._samples:
            locations = [
                location and self.signals.narrowed(location, self._has_file[sample])
                for location, sample in zip(locations, rows["sample"].tolist(), strict=True)
            ]
        pairs = zip(found, locations, strict=True)
        return [Entry(*pair, self._reason(*pair, targets)) for pair in pairs]

    def preload(self, entries: Sequence[Entry]) -> None:
        """Make `load` faster for these entries, by reading their records in the file's order."""
        self.alignments.preload(entry.locus for entry in entries if not entry.reason)

    def release(self) -> None:
        """Drop what was preloaded and close the signal files, as before workers are forked."""
        self.alignments.preload(())
        self.signals.close_files()

    def load(self, entry: Entry, targets: Targets) -> tuple[pysam.AlignedSegment, Read, Candidates]:
        """Load an alignment's record, its read with signal, and its candidate sites.

        It raises `ReadSkipped` for a read that cannot be used. It is safe in a forked worker.
        """
        if entry.reason or not entry.location:
            raise ReadSkipped(entry.reason)
        record = self.alignments.record(entry.locus)
        mapped = parse_record(record, self.reference)
        if entry.locus.is_supplementary:
            mapped = trim(mapped, *self._own_bases(entry.locus, record))
        candidates = targets.candidates(mapped)
        if targets.parents and not np.count_nonzero(candidates.wanted):
            raise ReadSkipped(reasons.NO_SITE)
        try:
            signal = self.signals.signal(entry.locus.signal_id, entry.location)
        except DAMAGE as error:
            raise DamagedSignal(describe_damage(error)) from error
        return record, attach_signal(record, mapped, signal), candidates

    def file_of(self, entry: Entry) -> Path:
        return self.signals.files[self.signals.file_of(cast(Location, entry.location))]

    def report_damage(self, path: Path, cause: str) -> None:
        if self.strict:
            raise ModcallError(
                f"{path} is damaged: {cause}; copy it again, or leave out --strict to skip it"
            )
        if path not in self.damaged:
            self.damaged[path] = cause
            if len(self.damaged) <= _FILES_NAMED:
                log.warning("warning: %s is damaged: %s", path, cause)

    def report_fatal(self, fatal: Fatal[Entry]) -> None:
        """Report a read that killed or hung its worker. A file that hung is not read again."""
        entry = fatal.item
        if fatal.hung and entry.location:
            self.signals.abandon(self.signals.file_of(entry.location))
        where = f" of {self.file_of(entry)}" if entry.location else ""
        message = f"read {entry.locus.read_id}{where} {reasons.WORKER_DIED}"
        if self.strict:
            raise ModcallError(f"{message}; leave out --strict to skip it")
        log.warning("warning: %s", message)

    def _own_bases(self, locus: Locus, record: pysam.AlignedSegment) -> tuple[int, int]:
        contigs = self.alignments.contigs
        if linked := self.alignments.linked.get(locus.read_id):
            others = [Part.of(other, contigs) for other in linked]
        else:
            others = linked_parts(record)
        return own_bases(Part.of(locus, contigs), others, self.min_mapq)

    def _reason(self, locus: Locus, location: Location | None, targets: Targets) -> str | None:
        contig = self.alignments.contigs[locus.contig_number]
        if self._listed and self._listed.isdisjoint(
            map(str.lower, (locus.read_id, locus.signal_id))
        ):
            return reasons.NOT_LISTED
        if not self.min_mapq.admits(locus):
            return reasons.LOW_QUALITY
        if contig not in self.reference.lengths:
            return reasons.UNKNOWN_CONTIG
        if not targets.in_regions(contig, locus.start, locus.end):
            return reasons.NO_SITE
        if not targets.may_hold_site(contig, locus.start, locus.end, locus.is_reverse):
            return reasons.NO_SITE
        if location is None and ";" in locus.read_id:
            return reasons.DUPLEX
        if location is None:
            return reasons.LOST_SIGNAL if self.signals.damaged else reasons.NO_SIGNAL
        return None

    def _check_signals(self) -> None:
        for path, cause in self.signals.damaged.items():
            self.report_damage(path, cause)
        if not self.signals.count:
            intact = " intact" if self.damaged else ""
            raise ModcallError(f"found no read{intact} in {self.inputs.name}; check --reads")

    def _warn_of_split_reads(self) -> None:
        """Warn if reads of a FASTQ file have no signal, as happens to those that dorado has split.

        dorado gives each part a new id, and its FASTQ does not name the signal that the part is
        from.
        """
        if self.damaged or not any(map(is_fastq, self.inputs.basecall_files)):
            return
        missing = 0
        for rows in self.alignments.rows.blocks():
            if (rows["signal_id"] != b"").any():
                return
            entries = self.entries_of(rows[loci.is_primary(rows)], WHOLE_READS)
            missing += sum(entry.reason == reasons.NO_SIGNAL for entry in entries)
        if missing:
            log.warning(
                "warning: %s reads of %s are %s. If the basecaller split them from longer reads, "
                "give its BAM as %s: only that says which signal they were cut from",
                *(f"{missing:,}", ", ".join(map(str, self.inputs.fastq)), reasons.NO_SIGNAL),
                self.inputs.option("bam"),
            )

    def _aligned_files(self, folder: Path) -> Iterator[tuple[int, Path]]:
        """Each file of alignments, with the number of its sample. Basecalls are mapped first."""
        for number, inputs in enumerate(self._samples or [self.inputs]):
            aligned = inputs.bam_files
            if not aligned or is_unaligned(aligned[0], self.reference):
                name = f"mapped{number or ''}.sam"
                aligned = [kept(folder / name, partial(self._map, inputs))]
            yield from ((number, path) for path in aligned)

    def _map(self, inputs: Inputs, sam: Path) -> None:
        from modcall.reads.mapping import holds_basecalls, map_basecalls

        files = [path for path in inputs.signal_files if path not in self.damaged]
        fast5 = [path for path in files if path.suffix.lower() == ".fast5"]
        given = inputs.fastq or inputs.bam
        if not (given or holds_basecalls(fast5)):
            options = f"{inputs.option('bam')} or {inputs.option('fastq')}"
            raise UsageError(
                f"give {f'a bam or fastq for {inputs.name}' if self._samples else options}: "
                f"neither lies {inputs.searched}, and the signal files hold no basecalls"
            )
        named = ", ".join(map(str, given))
        log.info("Mapping %s", named or "the basecalls inside the fast5 files")
        source = inputs.basecall_files or inputs.bam_files or fast5
        map_basecalls(source, self.reference, self.chemistry.molecule, sam, self.threads)


def _flag_files(files: Sequence[Path], samples: Sequence[Inputs]) -> NDArray[np.bool_]:
    """For each sample (rows) and signal file (columns), whether the file is one of the sample's."""
    flags = np.zeros((len(samples), len(files)), np.bool_)
    numbers = {path.resolve(): number for number, path in enumerate(files if samples else ())}
    for row, inputs in zip(flags, samples, strict=True):
        row[[numbers[path.resolve()] for path in inputs.signal_files]] = True
    return flags
