"""Scoring calls against truth, overall and for each k-mer."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.errors import ModcallError, UsageError
from modcall.evaluation.filters import Filters
from modcall.evaluation.metrics import (
    SWEEP,
    Classes,
    Floats,
    PairedFractions,
    calibration_error,
    intervals,
    rates,
)
from modcall.files import open_output
from modcall.formats.calls import Score, open_calls, resolve_calls, sort_calls
from modcall.formats.context import contexts
from modcall.formats.frames import SLICE_ROWS, site_keys
from modcall.formats.levels import Confidence
from modcall.formats.matching import Matcher
from modcall.formats.sorting import SortedRows
from modcall.formats.truth import Truth, open_truth
from modcall.model.thresholds import Verdict, apply_threshold
from modcall.reads.inputs import PathName
from modcall.reads.reference import Reference
from modcall.tables.letters import spell
from modcall.tables.table import unpack_kmers

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """One sample's calls and truth. With `read_truth`, a label counts only where both agree."""

    calls: PathName
    truth: PathName
    read_truth: PathName | None = None


def evaluate(
    pairs: Iterable[Pair | tuple[PathName, PathName]],
    *,
    threshold: float = 0.7,
    score: Score = "llr",
    filters: Filters | None = None,
    confidence: Confidence | None = None,
    truth_threshold: float = 0.8,
    min_reads: int = 5,
    seed: int = 0,
) -> dict[str, Any]:
    """Score (calls, truth) pairs, pooled, and return what `modcall evaluate --json` prints.

    Calls that have `llr` are scored on it, under a flat prior, unless `score` is "probability". A
    call is confident if its probability is at least `threshold` or at most 1 - `threshold`. When
    another caller's calls are the truth, `truth_threshold` applies to them in the same way.
    `confidence` says which per-site levels, such as bisulfite's, count as modified or unmodified.
    The per-site correlation uses sites with at least `min_reads` confident calls. A metric that is
    undefined is None.
    """
    samples = label_calls(pairs, filters, confidence, truth_threshold, score)
    return summarise(samples, threshold=threshold, min_reads=min_reads, seed=seed)


def label_calls(
    pairs: Iterable[Pair | tuple[PathName, PathName]],
    filters: Filters | None = None,
    confidence: Confidence | None = None,
    truth_threshold: float = 0.8,
    score: Score = "llr",
) -> list[SortedRows]:
    """For each pair, the calls that have truth and pass the filters.

    The calls gain three columns: `level` is the true modified fraction, `modified` is the true
    label, and `from_llr` says whether the probability was computed from `llr`.
    """
    filters, confidence = filters or Filters(), confidence or Confidence()
    _check_threshold(truth_threshold)
    if score not in get_args(Score):
        raise UsageError(f"the score is llr or probability, not {score!r}")
    samples, sources = [], []
    for source, *names in pairs:
        paths = (Path(name) for name in names if name is not None)
        truths = (
            open_truth(path, confidence, truth_threshold, filters.reference, score)
            for path in paths
        )
        sources.append(Path(source))
        samples.append(_label_sample(sources[-1], truths, filters, score))
    if not samples:
        raise UsageError("give at least one pair of calls and truth")
    if not any(rows["modified"].count() for sample in samples for rows in sample):
        raise ModcallError(
            "the truth is not confident at any called site; see --modified-percent, "
            "--canonical-percent and --truth-threshold"
        )
    return filters.apply(samples, sources)


def _label_sample(
    source: Path, truths: Iterable[Truth], filters: Filters, score: Score
) -> SortedRows:
    file = open_calls(source, filters.reference)
    calls = filters.name_calls(sort_calls(file))
    first, *others = matchers = [Matcher(calls, source, truth, file.codes()) for truth in truths]

    def label(chunk: pl.DataFrame) -> pl.DataFrame:
        rows = resolve_calls(chunk, score)
        labels = first.label(rows)
        for other in others:
            agreed = pl.col("modified") == other.label(rows)["modified"]
            labels = labels.with_columns(modified=pl.when(agreed).then("modified"))
        from_llr = file.has_llr and score == "llr"
        return rows.hstack(labels).drop_nulls("level").with_columns(from_llr=from_llr)

    sample = calls.map(label)
    for matcher in matchers:
        matcher.finish(lambda: filters.reference.lengths if filters.reference else file.contigs())
    log.info("%s: %s calls, %s with truth", source, f"{calls.height:,}", f"{sample.height:,}")
    return sample


def summarise(
    samples: Sequence[SortedRows | pl.DataFrame],
    *,
    threshold: float = 0.7,
    min_reads: int = 5,
    seed: int = 0,
) -> dict[str, Any]:
    """The metrics of labelled calls."""
    _check_threshold(threshold)
    pooled, by_site = Classes(), PairedFractions()
    by_mod: dict[str, Classes] = defaultdict(Classes)
    labelled = []
    from_llr: set[bool] = set()
    for given in samples:
        sample = given if isinstance(given, SortedRows) else SortedRows([given])
        reads = sample.unique("read_id")
        codes = reads.to_physical().to_numpy()
        is_labelled = np.zeros(codes.max(initial=0) + 1, bool)
        for chunk in sample:
            by_site.add(*_site_levels(chunk, threshold, min_reads))
            rows = chunk.drop_nulls("modified")
            is_labelled[rows["read_id"].to_physical().to_numpy()] = True
            from_llr.update(chunk.get_column("from_llr", default=pl.Series([False])).unique())
            for (mod,), part in rows.select("mod", "probability", "modified").group_by("mod"):
                for classes in (pooled, by_mod[mod]):
                    classes.add(part["probability"].to_numpy(), part["modified"].to_numpy())
        if is_labelled.any():
            labelled.append((sample, reads.filter(is_labelled[codes])))
    if not labelled:
        raise ModcallError("no call with truth passes the filters; loosen them")
    mods = sorted(by_mod)
    summary = _pooled_metrics(pooled, threshold) | {
        "threshold": threshold,
        "score": "mixed" if len(from_llr) > 1 else "llr" if from_llr.pop() else "probability",
        "reads": sum(len(reads) for _, reads in labelled),
        "sites": by_site.count,
        "site_correlation": by_site.correlation(),
        "site_rmse": by_site.rmse(),
        "intervals": intervals(labelled, pooled, threshold, seed),
        "mods": mods,
        "by_mod": {mod: _pooled_metrics(by_mod[mod], threshold) for mod in mods if len(mods) > 1},
    }
    return _without_nan(summary)


def _check_threshold(threshold: float) -> None:
    if not 0.5 <= threshold <= 1:
        raise UsageError(f"a threshold is 0.5 to 1, not {threshold}; give one in that range")


def _pooled_metrics(classes: Classes, threshold: float) -> dict[str, Any]:
    calibration = classes.calibration()
    return {
        **classes.confusion(threshold),
        "auc": classes.auc(),
        "calibration_error": calibration_error(calibration),
        "read_sites": int(classes.counts.sum()),
        "modified_read_sites": int(classes.counts[1].sum()),
        "sweep": [{"threshold": value, **classes.confusion(value)} for value in SWEEP],
        "calibration": calibration,
    }


def _site_levels(rows: pl.DataFrame, threshold: float, min_reads: int) -> tuple[Floats, Floats]:
    """The modified fraction of confident calls and the true level, for each site and mod."""
    verdicts = apply_threshold(rows["probability"].to_numpy(), threshold)
    rows = rows.with_columns(called=verdicts == Verdict.MODIFIED).filter(
        verdicts != Verdict.UNCERTAIN
    )
    levels = []
    for _, part in rows.group_by("mod", maintain_order=True):
        keys = site_keys(part)
        site = np.cumsum(np.diff(keys, prepend=keys[0]) != 0)
        reads = np.bincount(site)
        sums = np.array([np.bincount(site, part[name]) for name in ("called", "level")])
        levels.append((sums / reads)[:, reads >= min_reads])
    called, level = np.hstack([np.zeros((2, 0)), *levels])
    return called, level


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def write_kmer_results(
    samples: Sequence[SortedRows], reference: Reference, k: int, threshold: float, path: Path
) -> None:
    """Write a row for each modification, k-mer (5' to 3') and `place` of the site in it, from 0.

    Each read-site counts towards all k of its k-mers.
    """
    by_mod: dict[str, NDArray[np.uint32]] = defaultdict(
        lambda: np.zeros((4**k, k, 2, len(Verdict)), np.uint32)
    )
    for chunk in chain(*samples):
        rows = chunk.drop_nulls("modified")
        rows = rows.with_columns(context=contexts(rows, reference, k)).filter(
            pl.col("context") >= 0
        )
        for (mod,), part in rows.group_by("mod"):
            verdicts = apply_threshold(part["probability"].to_numpy(), threshold)
            outcomes = len(Verdict) * part["modified"].to_numpy() + verdicts
            for place in range(k):
                cells = (part["context"].to_numpy() >> 2 * place) % 4**k * k + place
                np.add.at(by_mod[mod].ravel(), cells * 2 * len(Verdict) + outcomes, np.uint32(1))
    if not by_mod:
        raise ModcallError(
            f"no scored site has known bases around it in {reference.path}; "
            "give the reference that the reads were mapped to"
        )
    tables = (table for mod in sorted(by_mod) for table in _results(mod, by_mod[mod]))
    with open_output(path) as file:
        for number, table in enumerate(tables):
            text = table.write_csv(
                include_header=not number, separator="\t", float_precision=4, null_value="NA"
            )
            file.write(text.encode())


def _results(mod: str, all_counts: NDArray[np.uint32]) -> Iterator[pl.DataFrame]:
    """The rows of one modification, from counts of the shape (k-mer, place, truth, verdict)."""
    k = all_counts.shape[1]
    seen = np.argwhere(all_counts.any(axis=(2, 3)))
    for first in range(0, len(seen), SLICE_ROWS):
        kmers, places = seen[first : first + SLICE_ROWS].T
        counts = all_counts[kmers, places].astype(np.int64)
        named = pl.DataFrame({"mod": mod, "kmer": spell(unpack_kmers(kmers, 4, k), "")})
        yield named.with_columns(
            place=places,
            read_sites=counts.sum(axis=(1, 2)),
            tp=counts[:, 1, Verdict.MODIFIED],
            fp=counts[:, 0, Verdict.MODIFIED],
            tn=counts[:, 0, Verdict.CANONICAL],
            fn=counts[:, 1, Verdict.CANONICAL],
            **rates(counts),
        ).fill_nan(None)
