"""Making a trial's files, and the truth that its results are scored against.

A folder of inputs has `steps.json`, with the options of each command to run, and some of
`modified.parquet` (the modified read-sites), `sites.parquet` (the sites' true fractions) and
`tracts.bed`.
"""

import json
import shutil
import zlib
from dataclasses import replace

import numpy as np
import polars as pl

import modcall
from modcall.chemistry.bases import encode, reverse_complement
from modcall.chemistry.motifs import parse_motif
from modcall.reads.reference import Reference
from modcall.simulation.pore import random_bases
from modcall.simulation.results import write_reference
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

from .backgrounds import BACKGROUNDS, RUNS, compact, read_ids
from .designs import Planted
from .planted_tables import planted_table

SITE = ["contig", "position", "strand"]
READ_SITE = ["read_id", *SITE]
TYPES = {"read_id": pl.String, "contig": pl.String, "position": pl.Int64, "strand": pl.String}

_DIVERGENCE = 0.01
_TRACT_LENGTH = 1500
_THIN_CONTROL_READS = 2
_PARTLY_MODIFIED = 0.3
"""What a partly modified control has of the sample's modified sites or reads."""
_CLEAR_OF_OTHERS = 4
"""A site within this many bases of a known modification is neither a true nor a false finding."""


def make_inputs(trial, folder, backgrounds):
    """Fill the empty `folder`. Compact copies of the real runs are kept in `backgrounds`."""
    random = np.random.default_rng([trial.seed, zlib.crc32(trial.kind.encode())])
    design = trial.design
    if isinstance(design, Planted):
        steps = _plant(design, folder, backgrounds, random)
    else:
        steps = {"call": _mix(design, folder, random)}
    for name, options in steps.items():
        sought = {} if name == "learn" else {"motifs": design.motifs}
        options |= {"mods": design.mod, **sought, "seed": trial.seed}
    (folder / "steps.json").write_text(json.dumps(steps, indent=1, default=str))


def _plant(design, folder, backgrounds, random):
    background = BACKGROUNDS[design.background]
    mod, motif = design.mod, design.planted_motif or design.motifs[0]
    mod, motif = ("5mC", "CG") if design.beside_cpg else (mod, motif)
    table = planted_table(background.chemistry, mod, design.table, design.effect, random)
    if background.is_simulated:
        sample, control = _simulated_reads(design, folder, random)
    else:
        sample, control = _real_reads(design, folder, backgrounds, random)
    with Reference(sample.reference) as reference:
        contigs = {name: reference.fetch(name) for name in reference.lengths}
    structure = {"motifs": [motif], "pattern": design.pattern, "share": design.share}
    structure |= {"site_fraction": design.site_fraction, "tract_reads": design.tract_reads}
    structure |= {"tract_length": _TRACT_LENGTH, "signal_format": "pod5"}
    if design.pattern == "sites":
        structure["site_seed"] = sample.seed
    if design.on_one_contig:
        structure |= {"motifs": (), "sites": _sites_of_some(contigs, motif, folder, random)}
    sample, control = _arrange(design, *(replace(one, **structure) for one in (sample, control)))
    if design.control == "thin":
        # Its two reads may miss the contigs of the listed sites, and nothing is planted in them.
        control = replace(control, motifs=[motif], sites=())

    call = _simulate(table, folder / "sample", sample) | {"reference": sample.reference}
    if control:
        files = _simulate(table, folder / "control", control)
        call |= {f"control_{name}": path for name, path in files.items()}
    if design.diverged:
        call["reference"] = _diverged(contigs, folder / "diverged.fa", random)
    _keep_truth(design, folder, sample)
    steps, true_model = {}, folder / "true.model"
    if design.table == "true" or design.compare_with_true:
        modcall.write_table(table, true_model)
    if design.randomer_reads:
        steps["learn"] = _randomer_library(design, table, folder, random)
    steps["call"] = call | ({"model": true_model} if design.table == "true" else {})
    if design.compare_with_true:
        steps["true"] = call | {"model": true_model}
    return steps


def _simulate(table, folder, settings):
    simulate(table, folder, settings)
    return {"reads": folder / "pod5", "bam": folder / "reads.bam"}


def _simulated_reads(design, folder, random):
    """The settings of a sample and of a control from the same run, but for what is modified."""
    size, seed = design.genome_size // design.contigs, int(random.integers(1 << 30))
    contigs = {f"contig{n + 1}": random_bases(size, random) for n in range(design.contigs)}
    write_reference(folder / "reference.fa", contigs)
    strands = 2 if BACKGROUNDS[design.background].molecule == "dna" else 1
    count = round(design.depth * strands * design.genome_size / min(design.length, size))
    sample = Settings(
        reference=folder / "reference.fa", count=count, length=design.length, seed=seed
    )
    count = _THIN_CONTROL_READS if design.control == "thin" else count
    return sample, replace(sample, count=count, seed=seed + 1, run_seed=seed)


def _real_reads(design, folder, backgrounds, random):
    """The settings of a sample and of a control, which have none of their reads in common."""
    home = compact(design.background, backgrounds)
    ids = random.permutation(read_ids(design.background)).tolist()
    count = round(design.read_share * len(ids))
    others = ids[count:][: _THIN_CONTROL_READS if design.control == "thin" else None]
    shared = Settings(
        onto=RUNS[design.background].reads,
        bam=home / "reads.bam",
        reference=home / "reference.fa",
        seed=int(random.integers(1 << 30)),
    )
    return (
        replace(shared, read_list=_write_ids(folder / "sample.txt", ids[:count])),
        replace(shared, read_list=_write_ids(folder / "control.txt", others)),
    )


def _arrange(design, sample, control):
    """Both come modified alike; give each what the design's kind of control asks for."""
    match design.control:
        case "none":
            return sample, None
        case "clean" | "thin":
            return sample, replace(control, share=0)
        case "other-run":
            return sample, replace(control, share=0, run_seed=control.seed + 1)
        case "partly-modified" if design.pattern == "sites":
            low, high = (_PARTLY_MODIFIED * end for end in design.site_fraction)
            return sample, replace(control, site_fraction=(low, high))
        case "partly-modified":
            return sample, replace(control, share=_PARTLY_MODIFIED * design.share)
        case "swapped":
            return replace(sample, share=0), control
    raise ValueError(f"unknown kind of control {design.control!r}")


def _write_ids(path, ids):
    path.write_text("".join(f"{name}\n" for name in ids))
    return path


def _motif_positions(motif, bases, is_reverse):
    find = parse_motif(motif if ":" in motif else f"{motif}:0").find
    return np.flatnonzero(find(reverse_complement(bases))[::-1] if is_reverse else find(bases))


def _sites_of_some(contigs, motif, folder, random):
    with (path := folder / "planted_sites.bed").open("w") as bed:
        for name in random.choice(list(contigs), max(len(contigs) // 5, 1), replace=False):
            for sign in "+-":
                positions = _motif_positions(motif, contigs[name], sign == "-")
                bed.writelines(f"{name}\t{at}\t{at + 1}\t.\t0\t{sign}\n" for at in positions)
    return path


def _diverged(contigs, path, random):
    edited = {}
    for name, bases in contigs.items():
        is_changed = (random.random(len(bases)) < _DIVERGENCE) & (bases < 4)
        other = (bases + random.integers(1, 4, len(bases), np.uint8)) % 4
        edited[name] = np.where(is_changed, other, bases)
    write_reference(path, edited)
    return path


def _keep_truth(design, folder, settings):
    def scan(name):
        return pl.scan_csv(folder / "sample" / name, separator="\t", infer_schema=False).cast(
            {"position": pl.Int64}
        )

    is_asked = (pl.col("label") == design.mod) & (not design.beside_cpg)
    scan("truth.tsv").filter(is_asked).select(READ_SITE).sink_parquet(folder / "modified.parquet")
    (folder / "sample/truth.tsv").unlink()
    if settings.pattern == "sites":
        sites = scan("site_fractions.tsv").filter(is_asked)
        sites = sites.select(*SITE, truth=pl.col("fraction").cast(pl.Float64))
        sites.sink_parquet(folder / "sites.parquet")
    if settings.pattern == "tracts":
        shutil.copy(folder / "sample/tracts.bed", folder)


def _randomer_library(design, table, folder, random):
    """The options of `learn`. The reference has the parent base between its Ns."""
    flank, middle = 60, encode(f"NNN{table.modifications[0].parent}NNN")
    oligo = np.concatenate([random_bases(flank, random), middle, random_bases(flank, random)])
    write_reference(reference := folder / "oligo.fa", {"oligo": oligo})
    (sites := folder / "oligo.bed").write_text(f"oligo\t{flank + 3}\t{flank + 4}\t.\t0\t+\n")
    # Half of the reads are of the other strand, which has no modified base.
    settings = Settings(reference=reference, sites=sites, share=1, count=2 * design.randomer_reads)
    settings = replace(settings, signal_format="pod5", seed=int(random.integers(1 << 30)))
    return _simulate(table, folder / "library", settings) | {"reference": reference, "sites": sites}


def _mix(design, folder, random):
    """The options of `call` for real reads, which it reads from their own files."""
    plain_count, modified_count = design.counts or (None, None)
    plain = _draw_ids(design.plain, plain_count, random)
    modified = _draw_ids(design.modified, modified_count, random)
    runs = [RUNS[name] for name in (design.plain, design.modified) if name]
    call = _files(runs, folder / "sample.txt", plain + modified) | {"reference": runs[0].fasta}
    if design.edited:
        home = runs[0].reads.parents[1] / design.edited
        call |= {"bam": home / "reads.bam", "reference": home / "ref.fa"}
    if design.control:
        counts = design.control_counts or [None] * len(design.control)
        ids = [
            read
            for name, count in zip(design.control, counts, strict=True)
            for read in _draw_ids(name, count, random, taken=plain + modified)
        ]
        files = _files([RUNS[name] for name in design.control], folder / "control.txt", ids)
        call |= {f"control_{name}": value for name, value in files.items()}
    if design.by_site:
        _known_sites(design).write_parquet(folder / "sites.parquet")
    else:
        _modified_read_sites(design, modified).write_parquet(folder / "modified.parquet")
    return call


def _draw_ids(name, count, random, taken=()):
    free = sorted(set(read_ids(name)) - set(taken)) if name else []
    return random.permutation(free)[:count].tolist()


def _files(runs, path, ids):
    files = {"reads": [run.reads for run in runs], "bam": [run.bam for run in runs]}
    return files | {"read_list": _write_ids(path, ids)}


def _listed_sites(design):
    path = RUNS[design.modified].reads.with_name(design.truth)
    names = ["contig", "position", "end", "label", "score", "strand"]
    return pl.read_csv(path, separator="\t", has_header=False, new_columns=names)


def _known_sites(design):
    """The truth is NaN where a site is modified to an unknown degree, and null where unclear."""
    listed = _listed_sites(design).filter(~pl.col("label").is_in(list("ACGTU")))
    steps = pl.DataFrame({"step": range(-_CLEAR_OF_OTHERS, _CLEAR_OF_OTHERS + 1)})
    near = listed.join(steps, how="cross").with_columns(pl.col("position") + pl.col("step"))
    known = listed.filter(label=design.label).select(*SITE, truth=np.nan)
    return near.select(SITE).unique().join(known, SITE, "left")


def _modified_read_sites(design, ids):
    """Every read is paired with every site under one of its alignments."""
    frames = [pl.DataFrame(schema=TYPES)]
    if ids:
        run, listed = RUNS[design.modified], _listed_sites(design) if design.label else None
        with Reference(run.fasta) as reference:
            for record in run.alignments(supplementary=True):
                contig, sign = record.reference_name, "+-"[record.is_reverse]
                start, end = record.reference_start, record.reference_end
                if listed is None:
                    bases = reference.fetch(contig, start, end)
                    positions = start + _motif_positions(design.truth, bases, record.is_reverse)
                else:
                    own = listed.filter(contig=contig, strand=sign, label=design.label)
                    positions = own.filter(pl.col("position").is_between(start, end))["position"]
                row = {"read_id": record.query_name, "contig": contig, "position": positions}
                frames += [pl.DataFrame(row | {"strand": sign}, TYPES)] if len(positions) else []
    return pl.concat(frames).filter(pl.col("read_id").is_in(ids)).unique()
