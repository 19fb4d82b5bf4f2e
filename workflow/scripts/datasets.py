"""Data set descriptions: the YAML files of workflow/datasets, and users' own."""

import os
import re
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import yaml

from modcall.chemistry.modifications import get_modification
from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.tables.bundled import bundled_measurements

BUILT_IN = Path(__file__).resolve().parents[1] / "datasets"
REAL = (
    *("r10_human_controls", "rna004_ecoli_trna", "rna001_curlcake_m6a"),
    *("r9_ecoli_controls", "r94_ecoli", "r94_na12878"),
)
"""Each is run by default if MODCALL_DATA has its folder."""
HOLD_OUT = ("positions", "contigs", "reads")

_NAME = re.compile(r"\w[\w.-]*")
_Record = TypeVar("_Record")


@dataclass
class Sample:
    reads: str
    bam: str | None = None
    fastq: str | None = None
    truth: str | None = None
    read_truth: str | None = None
    peers: dict[str, str] = field(default_factory=dict)


@dataclass
class Panel:
    """One figure and table of the report."""

    title: str
    samples: Sequence[str]
    peers: Sequence[str] = ()
    against: str | None = None
    isolated: bool = False


@dataclass
class Dataset:
    name: str
    title: str
    chemistry: str
    reference: str
    samples: dict[str, Sample]
    downloads: Path
    panels: list[Panel] = field(default_factory=list)
    description: str = ""
    size: str = ""
    mod: str = "5mC"
    motif: str = ""
    sites: str | None = None
    simulated: bool = False
    optional_peers: bool = False
    threshold: float = 0.7
    imputed: Sequence[float] = (1, 5, 10, 30, 50, 70, 90)
    repeats: int = 1
    learn_from: str | None = None
    control: str | None = None
    hold_out: str = "positions"
    bisulfite: Sequence[Sequence[str]] = ()
    depth: int | None = None
    parts: int = 1

    @property
    def sources(self) -> set[str]:
        """Every path and address that it names."""
        named = {self.reference, *(source for files in self.bisulfite for source in files)}
        named.update(filter(None, [self.sites]))
        for one in self.samples.values():
            own = (one.reads, one.bam, one.fastq, one.truth, one.read_truth, *one.peers.values())
            named.update(filter(None, own))
        return named

    @property
    def is_measured(self) -> bool:
        """Whether modcall bundles measured k-mers of its modification."""
        chemistry = get_chemistry(self.chemistry)
        mod = get_modification(self.mod, chemistry.molecule)
        return any(mod in source.modifications for source in bundled_measurements(chemistry))

    def source_named(self, file: str) -> str:
        return next(source for source in self.sources if source.rpartition("/")[2] == file)


def is_address(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def choose_datasets(choice: str) -> dict[str, Dataset]:
    """Read the data sets named, with commas between; by default, all that need no download."""
    data = os.environ.get("MODCALL_DATA")
    real = [name for name in REAL if data and Path(data, name).is_dir()]
    default = [*real, "example"]
    datasets: dict[str, Dataset] = {}
    for name in choice.split(",") if choice else default:
        path = Path(name) if Path(name).is_file() else BUILT_IN / f"{name}.yaml"
        if not path.is_file():
            known = ", ".join(sorted(file.stem for file in BUILT_IN.glob("*.yaml")))
            raise ModcallError(
                f"{name!r} is neither a YAML file nor a data set; choose from {known}"
            )
        if path.stem in datasets:
            raise ModcallError(f"two data sets are named {path.stem}; rename {path}")
        with open_text(path) as text:
            try:
                datasets[path.stem] = _dataset(yaml.safe_load(text), path)
            except (yaml.YAMLError, ModcallError) as error:
                raise ModcallError(
                    f"{path}: {error}\n  correct the file; docs/workflow.md lists its keys"
                ) from error
    return datasets


def _dataset(entries: Any, path: Path) -> Dataset:
    _require(isinstance(entries, dict), "it must hold `key: value` lines")
    root = _path(entries.pop("root", "."), path.resolve().parent)
    default_downloads = Path(os.environ.get("MODCALL_DOWNLOADS") or "downloads").resolve()
    downloads = _path(entries.pop("downloads", default_downloads), root)
    dataset = _record(Dataset, {**entries, "name": path.stem, "downloads": downloads}, "the file")
    _require(isinstance(dataset.samples, dict), "`samples` must give each sample under its name")
    _require(isinstance(dataset.panels, list), "`panels` must be a list")
    _require(bool(dataset.panels), "the file needs `panels`")

    def located(source: Any) -> Any:
        if isinstance(source, dict):
            return {str(key): located(value) for key, value in source.items()}
        if isinstance(source, list):
            return list(map(located, source))
        return source if is_address(str(source)) else str(_path(source, root))

    dataset.reference = located(dataset.reference)
    dataset.sites = dataset.sites and located(dataset.sites)
    dataset.bisulfite = [located(_listed(files)) for files in _listed(dataset.bisulfite)]
    given, dataset.samples = dataset.samples, {}
    for name, entries in given.items():
        dataset.samples[str(name)] = _record(Sample, located(entries), f"sample {name}")
    dataset.panels = [_record(Panel, panel, "a panel") for panel in dataset.panels]
    for panel in dataset.panels:
        panel.samples, panel.peers = ([*map(str, _listed(v))] for v in (panel.samples, panel.peers))
    if dataset.optional_peers:
        _drop_absent_peers(dataset)
    dataset.imputed = _listed(dataset.imputed)
    parent = get_modification(
        str(dataset.mod), get_chemistry(str(dataset.chemistry)).molecule
    ).parent
    if dataset.motif or not dataset.sites:
        dataset.motif = str(parse_motif(str(dataset.motif or "CG"), parent))
    _check(dataset)
    return dataset


def _drop_absent_peers(dataset: Dataset) -> None:
    absent = {
        peer
        for sample in dataset.samples.values()
        for peer, source in sample.peers.items()
        if not (is_address(source) or Path(source).exists())
    }
    for sample in dataset.samples.values():
        sample.peers = {peer: path for peer, path in sample.peers.items() if peer not in absent}
    for panel in dataset.panels:
        panel.peers = [peer for peer in panel.peers if peer not in absent]


def _path(text: Any, folder: Path) -> Path:
    expanded = os.path.expandvars(str(text))
    _require(not expanded.startswith("$"), f"set the environment variable in {text}")
    return Path(os.path.normpath(folder / Path(expanded).expanduser()))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _record(kind: type[_Record], entries: Any, where: str) -> _Record:
    _require(isinstance(entries, dict), f"{where} must hold `key: value` lines")
    known = {entry.name: entry for entry in fields(kind)}
    for key in entries:
        _require(key in known, f"{where} has the unknown key `{key}`")
    for key, entry in known.items():
        optional = entry.default is not MISSING or entry.default_factory is not MISSING
        _require(optional or key in entries, f"{where} needs `{key}`")
    return kind(**entries)


def _check(dataset: Dataset) -> None:
    for name in (dataset.name, dataset.mod, *dataset.samples):
        _require(bool(_NAME.fullmatch(name)), f"{name!r} may have only letters, digits and _ . -")
    for key in ("parts", "repeats", "depth"):
        count = getattr(dataset, key)
        _require(
            count is None or (isinstance(count, int) and count > 0), f"`{key}` must be a count"
        )
    for percent in dataset.imputed:
        _require(
            isinstance(percent, int | float) and 0 < percent < 100, "`imputed` lists percentages"
        )
    _require(
        not dataset.imputed or dataset.mod == "5mC",
        "only 5mC is imputed; set `imputed: []`",
    )
    _require(bool(dataset.bisulfite or not dataset.depth), "`depth` needs `bisulfite`")
    _require(not (dataset.sites and dataset.bisulfite), "give `sites` or `bisulfite`, not both")
    for key in ("learn_from", "control"):
        _require(getattr(dataset, key) in (None, *dataset.samples), f"`{key}` must name a sample")
    _require(dataset.hold_out in HOLD_OUT, f"`hold_out` must be one of {', '.join(HOLD_OUT)}")
    _require(
        not dataset.control or dataset.hold_out != "positions",
        "a control is learned from at every position; set `hold_out` to contigs or reads",
    )
    for name, sample in dataset.samples.items():
        _require(bool(sample.bam) != bool(sample.fastq), f"sample {name} needs `bam` or `fastq`")
    for panel in dataset.panels:
        _check_panel(panel, dataset)
    fetched = [s.rpartition("/")[2] for s in dataset.sources if is_address(s) or s.endswith(".tar")]
    _require(len(fetched) == len(set(fetched)), "two addresses or archives have the same file name")
    for source in sorted(dataset.sources):
        _require(is_address(source) or Path(source).exists(), f"{source} does not exist")


def _check_panel(panel: Panel, dataset: Dataset) -> None:
    _require(bool(dataset.motif or not panel.isolated), "`isolated` needs `motif`")
    for name in panel.samples:
        _require(name in dataset.samples, f"a panel names the unknown sample {name}")
        sample = dataset.samples[name]
        for peer in filter(None, (*panel.peers, panel.against)):
            _require(peer in sample.peers, f"sample {name} has no calls by {peer}")
        has_truth = sample.truth or dataset.bisulfite or panel.against
        _require(bool(has_truth), f"sample {name} needs `truth`, or its panel needs `against`")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ModcallError(problem)
