"""The sample sheet: each sample of an experiment, with its condition and its files."""

import csv
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from modcall.errors import ModcallError, UsageError
from modcall.reads.inputs import Inputs

MOST_SAMPLES = 1000
UNTAGGED = "untagged"
_MOST_LINES = 100_000
_COLUMNS = ("sample", "condition", "reads", "bam", "fastq")
_FILE_COLUMNS = _COLUMNS[2:]
_NOT_IN_A_FOLDER_NAME = re.compile(r"^\.|[/\\\x00-\x1f\x7f]")
_LONGEST_NAME = 150  # bytes


class Sample(NamedTuple):
    name: str
    """It is safe as the name of a folder."""
    condition: str
    inputs: Inputs


class _Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def condition(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


def read_sheet(path: Path, **options: Any) -> list[Sample]:
    """The samples, in the order of their first rows. All share the `options` of `Inputs`.

    Every file must exist, and no two samples may have the same alignments or basecalls. They may
    share signal files, as the barcodes of one run do.
    """
    for name in _FILE_COLUMNS:
        if options.pop(name, None):
            raise UsageError(
                f"give --sample-sheet or --{name}, not both: the sheet names the files"
            )
    found: dict[str, tuple[str, str, dict[str, list[Path]]]] = {}
    for line, row in _rows(path):
        where, name = f"{path}, line {line}", row["sample"]
        for column in ("sample", "condition", "reads"):
            if not row[column]:
                raise ModcallError(f"{where}: the column {column} is empty; fill it in every row")
        if problem := name_problem(name):
            raise ModcallError(f"{where}: the sample name {name!r} {problem}; rename the sample")
        first, condition, files = found.setdefault(
            folder_key(name), (name, row["condition"], {column: [] for column in _FILE_COLUMNS})
        )
        if first != name:
            raise ModcallError(
                f"{where}: the samples {first!r} and {name!r} would share a folder on some file "
                "systems; spell them alike if they are one sample, or else rename one"
            )
        if condition != row["condition"]:
            raise ModcallError(
                f"{where}: {name} has the condition {row['condition']!r} here, but {condition!r} "
                "in an earlier row; give each sample one condition"
            )
        for column in filter(row.get, _FILE_COLUMNS):
            files[column].append(_existing(path.parent / row[column], where))
        if files["bam"] and files["fastq"]:
            raise ModcallError(f"{where}: give {name} a bam or a fastq, not both")
    if not 0 < len(found) <= MOST_SAMPLES:
        raise ModcallError(
            f"{path} lists {len(found):,} samples; it must list from 1 to {MOST_SAMPLES:,}"
        )
    samples = []
    for name, condition, files in found.values():
        try:
            given: dict[str, Any] = options | files
            inputs = Inputs(**given).completed()
        except UsageError as error:
            raise UsageError(f"for the sample {name} of {path}, {error}") from None
        options["reference"] = inputs.reference
        samples.append(Sample(name, condition, inputs))
    _check_distinct(samples, path)
    return samples


def name_problem(name: str) -> str | None:
    """Why a sample's folder cannot bear this name, if it cannot."""
    if _NOT_IN_A_FOLDER_NAME.search(name):
        return "starts with a dot, or holds a slash or a control character"
    if not 0 < len(name.encode(errors="replace")) <= _LONGEST_NAME:
        return f"must have from 1 to {_LONGEST_NAME} bytes"
    if _encodable(name) != name:
        return "has a character that file names cannot have unless the locale is a UTF-8 one"
    return None


def _encodable(name: str) -> str:
    encoding = sys.getfilesystemencoding()
    return name.encode(encoding, "replace").decode(encoding)


def folder_names(labels: Sequence[str]) -> list[str]:
    """A safe and distinct name for each value of a tag. The empty one stands for untagged reads."""
    names: dict[str, str] = {}
    for label in labels:
        safe = _NOT_IN_A_FOLDER_NAME.sub("_", _encodable(label or UNTAGGED))
        safe = safe.encode()[: _LONGEST_NAME - 5].decode(errors="ignore")
        numbered = chain([safe], (f"{safe}-{number}" for number in count(2)))
        name = next(name for name in numbered if folder_key(name) not in names)
        names[folder_key(name)] = name
    return list(names.values())


def folder_key(name: str) -> str:
    """Equal for names that macOS or Windows would take for the same folder."""
    return unicodedata.normalize("NFC", name).casefold()


def choose_sides(samples: Sequence[Named], between: Sequence[str]) -> tuple[list[Named], ...]:
    """The samples of A and of B. Each names a condition or a sample, or several with commas."""
    if isinstance(between, str) or len(between) != 2:
        raise UsageError("--between takes two names, such as: --between wild_type knockout")
    sides = []
    for name in map(str, between):
        found = [_named(samples, name)]
        found = found if all(found) else [_named(samples, part) for part in name.split(",")]
        side = [one for one in samples if any(one is other for own in found for other in own)]
        if not all(found):
            conditions = ", ".join(dict.fromkeys(one.condition for one in samples))
            names = ", ".join(one.name for one in samples[:12]) + ", ..." * (len(samples) > 12)
            raise UsageError(
                f"--between names {name!r}, which is neither a condition nor a sample\n"
                f"  conditions: {conditions}\n  samples: {names}"
            )
        sides.append(side)
    if both := [one for one in sides[0] if any(one is other for other in sides[1])]:
        raise UsageError(
            f"the sample {both[0].name} would be on both sides of --between; "
            "name two conditions or samples that have none in common"
        )
    return tuple(sides)


def _named(samples: Sequence[Named], name: str) -> list[Named]:
    found = [one for one in samples if one.condition in (name, str(Path(name or "/")))]
    return found or [one for one in samples if one.name == name]


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header, with the number of its line."""
    from modcall.columns import read_lines  # It imports polars, which a plain run does without.

    lines = list(islice(read_lines(path), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        raise ModcallError(f"{path} has over {_MOST_LINES:,} lines; is it a sample sheet?")
    try:
        top, separator, header = _find_header(lines, path)
        table = _reader(lines[top + 1 :], separator)
        for cells in table:
            cells, number = [cell.strip() for cell in cells], top + 1 + table.line_num
            is_comment = re.match(r"#(\s|$)", " ".join(cells)) or (
                cells[:1] and cells[0].startswith("#") and sum(map(bool, cells)) < 3
            )
            if not any(cells) or is_comment or _spelled(cells) == header:
                continue
            if any(cells[len(header) :]):
                raise ModcallError(
                    f"{path}, line {number}: there are more fields than the header has; put "
                    f"quotes around any that holds {separator!r}"
                )
            row = dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False))
            # Spreadsheets hide non-breaking and doubled spaces, which must not make a new name.
            yield number, row | {name: " ".join(row[name].split()) for name in _COLUMNS[:2]}
    except csv.Error as error:
        raise ModcallError(f"cannot read {path} as a table: {error}") from error


def _find_header(lines: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """The index of the header's line, the separator, and the columns. Titles may come first."""
    for number, line in enumerate(lines):
        for separator in "\t,;| ":
            header = _spelled(next(_reader([line], separator), []))
            if set(_COLUMNS[:3]) <= set(header):
                if twice := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise ModcallError(f"{path} has two columns named {twice[0]}; delete one")
                return number, separator, header
    raise ModcallError(
        f"{path} has no header with the columns sample, condition and reads; "
        "start it with the line: sample,condition,reads,bam"
    )


def _reader(lines: Sequence[str], separator: str) -> Any:
    spaced = (f"{line.strip()}\n" for line in lines)
    return csv.reader(
        spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )


def _spelled(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("#\ufeff").strip().lower() for cell in cells]


def _existing(file: Path, where: str) -> Path:
    try:
        file.stat()
    except (OSError, ValueError):
        raise ModcallError(
            f"{where}: {file} does not exist; paths are absolute, or relative to the sheet"
        ) from None
    return file


def _check_distinct(samples: Sequence[Sample], path: Path) -> None:
    """Reads that count in two samples would make them look like perfect replicates."""
    owners: dict[tuple[int, int], str] = {}
    for name, _, inputs in samples:
        for file in inputs.bam_files or inputs.basecall_files or inputs.signal_files:
            status = file.stat()
            if (owner := owners.setdefault((status.st_dev, status.st_ino), name)) != name:
                raise ModcallError(
                    f"{path} gives {file} to both {owner} and {name}, so its reads would count "
                    "twice; give each sample its own, or split one BAM with --group-by"
                )
