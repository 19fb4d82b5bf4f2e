"""`modcall scan` on simulated reads, whose sites are known exactly, and on real ones."""

import gzip
import re
import shlex
import sys
from html.parser import HTMLParser
from itertools import groupby

import numpy as np
import pandas as pd
import pysam
import pytest
from scipy.stats import false_discovery_control

import modcall
from modcall.chemistry.pores import CHEMISTRIES
from modcall.model.discoveries import QValues, count_scores
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage
from modcall.predict.choice import starting_table
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

RESULTS = (
    "positions.tsv.gz",
    "peaks.bed",
    "motifs.tsv",
    "report.html",
    "peaks.tsv.gz",
    "contig_motifs.tsv",
)
LONE = "TNNANNCNNANNT:6"
"""Too loose to be found as a motif in a small genome, so its sites stand alone."""


def simulated(folder, chemistry="r9.4", mod="5mC", **settings):
    table = starting_table(CHEMISTRIES[chemistry], [mod], None, False)
    simulate(table, folder, Settings(signal_format="pod5", **settings))
    return folder / "pod5"


def scan(output, **options):
    run = modcall.scan(**{"threads": 1} | options, output=output).run
    return run, pd.read_csv(output / "positions.tsv.gz", sep="\t")


def real(folder, sample, reference, control=None):
    files = {"reads": folder / f"{sample}.pod5", "bam": folder / f"{sample}.bam"}
    if control:
        files |= {
            "control_reads": folder / f"{control}.pod5",
            "control_bam": folder / f"{control}.bam",
        }
    return files | {"reference": folder / reference}


def contents(folder):
    files = (folder / name for name in RESULTS)
    return [gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_text() for f in files]


def table(output, name):
    return pd.read_csv(output / name, sep="\t")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Lone 5mC in a sample, and an unmodified control."""
    folder = tmp_path_factory.mktemp("pair")
    settings = {"motifs": [LONE], "count": 200, "length": 1500}
    sample = simulated(folder / "sample", genome_size=4000, share=1, seed=2, **settings)
    reference = sample.with_name("reference.fa")
    control = simulated(folder / "control", reference=reference, share=0, seed=1, **settings)
    return {"reads": sample, "control_reads": control}


@pytest.fixture(scope="module")
def whole(pair, tmp_path_factory):
    output = tmp_path_factory.mktemp("whole") / "scan"
    return output, *scan(output, **pair)


def test_peaks_lie_at_the_sites_on_their_own_strands(pair, whole):
    output, run, rows = whole
    known = pd.read_csv(pair["reads"].with_name("sites.bed"), sep="\t", header=None)
    peaks = pd.read_csv(output / "peaks.bed", sep="\t", header=None)
    sites = known[[1]].to_numpy()
    is_near = (peaks[1].to_numpy() <= sites) & (sites < peaks[2].to_numpy())
    is_near &= known[[5]].to_numpy() == peaks[5].to_numpy()

    assert is_near.any(axis=1).mean() >= 0.7 and is_near.any(axis=0).mean() >= 0.8
    assert (peaks[2] - peaks[1]).mean() <= 3 and set(peaks[3]) == {"peak"}
    assert set(peaks[5]) == {"+", "-"}
    marked = rows[rows.status == "peak"]
    assert len(marked) == len(peaks) == run["peaks"]
    assert (marked.q_value <= 0.05).all() and marked.fraction.median() > 0.85
    assert (
        rows.position.is_monotonic_increasing and not rows.duplicated(["position", "strand"]).any()
    )
    assert [*rows][:7] == "contig position strand reads control_reads score q_value".split()  # noqa: SIM905


def test_the_peaks_serve_as_sites(cli, pair, whole):
    words = "--reads", pair["reads"], "--sites", whole[0] / "peaks.bed", "--no-learn"
    assert cli("call", *words, "-t", 1, "-o", "calls").status == 0


def test_unmodified_reads_give_no_peak_and_no_motif(pair, tmp_path):
    run, _ = scan(tmp_path / "scan", reads=pair["control_reads"])

    assert (run["peaks"], run["variants"], run["motifs"]) == (0, 0, [])
    assert (tmp_path / "scan/peaks.bed").read_text() == ""
    assert (tmp_path / "scan/motifs.tsv").read_text().count("\n") == 1


def test_a_sequence_variant_is_marked(pair, tmp_path):
    with pysam.FastaFile(str(pair["reads"].with_name("reference.fa"))) as fasta:
        name, bases = fasta.references[0], list(fasta.fetch(fasta.references[0]))
    changed = (1000, 2000, 3000)
    for at in changed:
        bases[at] = "T" if bases[at] in "AG" else "A"
    (tmp_path / "other.fa").write_text(f">{name}\n{''.join(bases)}\n")

    files = {"reads": pair["control_reads"], "reference": tmp_path / "other.fa"}
    _, rows = scan(tmp_path / "scan", **files)

    peaks = rows[rows.status != "."]
    assert set(peaks[peaks.status == "variant"].position) == set(changed)
    assert (peaks.status == "peak").sum() <= 1


def test_regions_merge_into_the_same_results_on_any_number_of_workers(cli, pair, whole, tmp_path):
    output, run, rows = whole
    cut = int(rows.position[rows.score.idxmax()])
    parts = {"b": [f"simulated:{cut + 1}-3500"], "a": [f"simulated:1-{cut}", "simulated:3501"]}
    for name, regions in parts.items():
        _, own = scan(tmp_path / name, **pair, regions=regions, threads=2)
    assert not own.position.between(cut, 3499).any()

    assert cli("merge", *parts, "-t", 2, "-o", "merged").status == 0
    assert contents(tmp_path / "merged") == contents(output)
    assert (tmp_path / "merged/run.json").read_text() == (output / "run.json").read_text()

    assert "overlap" in cli("merge", "a", "a").err
    assert "whole reference already" in cli("merge", "a", output).err
    evidence = tmp_path / "b/evidence.tar"
    evidence.write_bytes(evidence.read_bytes()[:100_000])
    damaged = cli("merge", "a", "b", "-o", "again")
    assert damaged.status == 1 and "scan that part again" in damaged.err
    assert not (tmp_path / "again").exists()


def test_deep_positions_are_subsampled_alike_in_regions(cli, monkeypatch, tmp_path):
    reads = simulated(tmp_path / "deep", genome_size=300, count=1100, length=5000, share=1)
    run, rows = scan(tmp_path / "whole", reads=reads)
    assert rows.reads.max() == 500 and [m["motif"] for m in run["motifs"]] == ["CG:0"]

    for name in ("1-140", "141-300"):
        scan(tmp_path / name, reads=reads, regions=f"simulated:{name}")
    monkeypatch.setattr("modcall.scanning.pileup._WINDOW_BASES", 10_000)
    assert cli("merge", "1-140", "141-300", "-t", 1, "-o", "merged").status == 0
    assert contents(tmp_path / "merged") == contents(tmp_path / "whole")


def test_spliced_reads_leave_their_introns_out(pair, tmp_path):
    reads, cut, intron = pair["reads"], 2000, 700
    genome = "".join(reads.with_name("reference.fa").read_text().split()[1:])
    (tmp_path / "ref.fa").write_text(f">simulated\n{genome[:cut]}{'A' * intron}{genome[cut:]}\n")
    lengths = {"reference_names": ["simulated"], "reference_lengths": [len(genome) + intron]}
    with (
        pysam.AlignmentFile(reads.with_name("reads.bam")) as source,
        pysam.AlignmentFile(tmp_path / "reads.bam", "wb", **lengths) as spliced,
    ):
        for record in source:
            steps = [op for op, count in record.cigartuples for _ in range(count)]
            on_reference = np.flatnonzero(np.isin(steps, (0, 2, 7, 8)))
            if record.reference_start >= cut:
                record.reference_start += intron
            elif record.reference_end > cut:
                at = on_reference[cut - record.reference_start]
                steps[at:at] = [pysam.CREF_SKIP] * intron
            record.cigartuples = [(op, len([*run])) for op, run in groupby(steps)]
            spliced.write(record)

    _, plain = scan(tmp_path / "plain", reads=reads)
    files = {"bam": tmp_path / "reads.bam", "reference": tmp_path / "ref.fa"}
    _, rows = scan(tmp_path / "spliced", reads=reads, **files)

    assert rows.position.equals(plain.position + intron * (plain.position >= cut))
    assert rows[["strand", "base", "reads"]].equals(plain[["strand", "base", "reads"]])
    assert (rows.level - plain.level).abs().quantile(0.99) < 0.05


def test_windows_change_no_position(monkeypatch, pair, whole, tmp_path):
    monkeypatch.setattr("modcall.scanning.pileup._WINDOW_POSITIONS", 1)
    _, rows = scan(tmp_path / "scan", **pair)
    pd.testing.assert_frame_equal(rows, whole[2], atol=0.03, rtol=0.05)


@pytest.mark.parametrize("stop", ["control", "rows"])
def test_a_stopped_scan_goes_on(monkeypatch, pair, whole, tmp_path, stop):
    def stop_at(stage, name, folder=Stage.folder):
        return sys.exit(143) if name == stop else folder(stage, name)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Stage, "folder", stop_at)
        scan(tmp_path / "scan", **pair)
    assert not (tmp_path / "scan").exists()

    def write_anew(path, *parts, write=Shard.write):
        assert path.parent.name != "sample" and (path.name != "survey" or stop == "control")
        return write(path, *parts)

    monkeypatch.setattr(Shard, "write", write_anew)
    scan(tmp_path / "scan", **pair)
    assert contents(tmp_path / "scan") == contents(whole[0])


def test_the_printed_command_runs(cli, example, tmp_path):
    outcome = cli("scan", "--reads", example / "fast5", "-t", 1)

    (motif,) = pd.read_csv(tmp_path / "scan/motifs.tsv", sep="\t").itertuples()
    assert (motif.motif, motif.modification) == ("CG:0", "5mC") and 0.4 < motif.fraction < 0.6
    command = shlex.split(re.search(r"modcall call .*", outcome.err)[0])
    assert command[-4:] == ["--mod", "5mC", "--motif", "CG:0"]
    assert cli(*command[1:], "-t", 1).status == 0


def test_both_strands_of_a_bipartite_motif_are_found(tmp_path):
    halves = {"AACNNNNNNGTGC:1", "GCACNNNNNNGTT:2"}
    rng = np.random.default_rng(0)

    def noise(count):
        return "".join(rng.choice(list("ACGT"), count))

    genome = "".join(f"{noise(1000)}AAC{noise(6)}GTGC" for _ in range(60))
    (tmp_path / "genome.fa").write_text(f">genome\n{genome}\n")
    settings = {"reference": tmp_path / "genome.fa", "count": 120, "length": 3000, "share": 1}
    reads = simulated(tmp_path / "reads", mod="6mA", motifs=sorted(halves), **settings)

    run, _ = scan(tmp_path / "scan", reads=reads)

    assert {motif["motif"] for motif in run["motifs"]} == halves
    assert all(motif["modifications"] == ["6mA"] for motif in run["motifs"])
    assert {motif["origin"] for motif in run["motifs"]} == {"search", "reverse complement"}


def test_copies_of_a_tandem_repeat_count_once(tmp_path):
    """Every copy has the same shift, as it would from an error of the table at that context."""
    rng = np.random.default_rng(1)
    before, unit, after = ("".join(rng.choice(list("ACGT"), size)) for size in (6000, 20, 6000))
    (tmp_path / "genome.fa").write_text(f">genome\n{before}{(unit + 'TTACGA') * 40}{after}\n")
    settings = {"reference": tmp_path / "genome.fa", "count": 12, "length": 9000, "share": 1}
    reads = simulated(tmp_path / "reads", motifs=[f"{unit[-6:]}TTACGA:9"], **settings)

    assert scan(tmp_path / "scan", reads=reads)[0]["motifs"] == []


def test_a_named_motif_is_reported_either_way(example, tmp_path):
    scan(tmp_path / "scan", reads=example / "fast5", motifs=["CG:0", "GATC:1"])

    found = table(tmp_path / "scan", "motifs.tsv").set_index("motif")
    assert found.status.to_dict() == {"CG:0": "found", "GATC:1": "no evidence"}


def test_a_modification_that_only_the_control_has_is_reported_as_that(cli, pair, whole, tmp_path):
    outcome = cli("scan", "--reads", pair["control_reads"], "--control-reads", pair["reads"])

    peaks = table(tmp_path / "scan", "peaks.tsv.gz")
    assert "control looks modified" in outcome.err
    assert (peaks.status == "control").sum() >= max(whole[1]["peaks"] / 2, len(peaks) - 1)
    assert len((tmp_path / "scan/peaks.bed").read_text().splitlines()) <= 1


def test_a_motif_that_only_the_control_has_is_reported_as_that(example, tmp_path):
    settings = {"reference": example / "reference.fa", "share": 0, "count": 40, "seed": 5}
    plain = simulated(tmp_path / "plain", **settings)

    run, _ = scan(tmp_path / "scan", reads=plain, control_reads=example / "fast5")

    assert [(motif["motif"], motif["side"]) for motif in run["motifs"]] == [("CG:0", "control")]
    assert run["peaks"] <= 1


def test_two_conditions_use_their_replicates_and_name_the_modified_side(cli, tmp_path):
    """Site 300 is modified in A and 900 in B. Site 1500 is modified in one replicate of B alone."""
    rng = np.random.default_rng(0)
    bases = "".join("".join(rng.choice(list("ACGT"), 595)) + "ATCGA" for _ in range(4))[297:]
    (tmp_path / "ref.fa").write_text(f">c\n{bases}\n")
    rows = ["sample\tcondition\treads\tbam"]
    sites = {"a1": [300], "a2": [300], "a3": [300], "b1": [900], "b2": [900], "b3": [900, 1500]}
    for seed, (name, own) in enumerate(sites.items()):
        bed = tmp_path / f"{name}.bed"
        bed.write_text("".join(f"c\t{at}\t{at + 1}\t.\t0\t+\n" for at in own))
        settings = {"reference": tmp_path / "ref.fa", "sites": bed, "share": 1, "effect": 5}
        simulated(tmp_path / name, count=24, length=9000, seed=seed, run_seed=0, **settings)
        rows.append(f"{name}\t{name[0].upper()}\t{name}/pod5\t{name}/reads.bam")
    (tmp_path / "samples.tsv").write_text("\n".join(rows))
    words = "scan", "--sample-sheet", "samples.tsv", "--reference", "ref.fa", "-t", 1

    outcome = cli(*words, "--between", "A", "B")

    peaks = table(tmp_path / "scan", "peaks.tsv.gz")
    assert [*zip(peaks.position.round(-1), peaks.side, strict=True)] == [(300, "A"), (900, "B")]
    assert cli(*shlex.split(re.search("modcall (call .*)", outcome.err)[1]), "-t", 1).status == 0
    assert "neither a condition nor a sample" in cli(*words, "--between", "A", "C").err


def test_deep_sites_at_20_percent_are_found_and_give_their_motif(tmp_path):
    settings = {"chemistry": "rna004", "mod": "m6A", "motifs": ["DRACH:2"], "effect": 3}
    settings |= {"count": 200, "length": 50_000}
    sites = {"pattern": "sites", "share": 0.5, "site_fraction": (0.2, 0.2), "genome_size": 3000}
    reads = simulated(tmp_path / "sample", **settings, **sites)
    other = {"reference": reads.with_name("reference.fa"), "share": 0, "seed": 1}
    control = simulated(tmp_path / "knockout", **settings, **other)

    run, _ = scan(tmp_path / "scan", reads=reads, control_reads=control)

    known = {*table(reads.parent, "site_fractions.tsv").query("label == 'm6A'").position}
    peaks = table(tmp_path / "scan", "peaks.tsv.gz")
    assert [motif["motif"] for motif in run["motifs"]] == ["DRACH:2"]
    assert len(known & {*peaks.position}) >= max(0.7 * len(known), 0.85 * len(peaks))
    assert 0.12 < peaks.fraction.median() < 0.3 and 0.05 < run["motifs"][0]["fraction"] < 0.15


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_shows_names_as_text(pair, tmp_path):
    name = "<script>a&b"
    genome = pair["reads"].with_name("reference.fa").read_text().replace("simulated", name)
    (tmp_path / "genome.fa").write_text(genome)
    files = {
        "fastq": pair["reads"].with_name("reads.fastq.gz"),
        "reference": tmp_path / "genome.fa",
    }
    files["control_fastq"] = pair["control_reads"].with_name("reads.fastq.gz")
    (tmp_path / "<img>").symlink_to(pair["reads"])

    scan(tmp_path / "scan", **pair | files | {"reads": tmp_path / "<img>"})

    page = Page(tmp_path / "scan/report.html")
    assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"} and f"{name}:" in page.text


def test_a_scan_that_cannot_fit_on_the_disk_does_not_start(cli, monkeypatch, pair):
    monkeypatch.setattr("modcall.scanning.run._BYTES_FOR_A_BASE", 1e12)
    outcome = cli("scan", "--reads", pair["reads"], "-t", 1)
    assert outcome.status == 1 and "of disk" in outcome.err


def test_bad_input_is_named(cli, pair, tmp_path):
    with pytest.raises(modcall.ModcallError, match="use call"):
        modcall.scan(**pair, sites="sites.bed")
    assert "unknown modification" in cli("scan", "--reads", pair["reads"], "--mod", "x").err
    (tmp_path / "ids.txt").write_text("nobody\n")
    control = "--control-reads", pair["control_reads"], "--control-read-list", "ids.txt"
    outcome = cli("scan", "--reads", pair["reads"], *control, "-t", 1)
    assert outcome.status == 1 and "in the control, no read was aligned" in outcome.err
    assert not (tmp_path / "scan").exists()


def test_a_part_without_reads_can_be_merged(cli, example, tmp_path):
    (tmp_path / "more.fa").write_text(f"{(example / 'reference.fa').read_text()}>empty\nACGTACGT\n")
    with pysam.FastaFile(str(example / "reference.fa")) as fasta:
        names = fasta.references
    words = "--reads", example / "fast5", "--fastq", example / "reads.fastq.gz", "-t", 1
    words += "--reference", "more.fa"

    assert cli("scan", *words, "--region", "empty", "-o", "a").status == 1
    assert cli("scan", *words, "--region", "empty", "--allow-empty", "-o", "a").status == 0
    assert cli("scan", *words, *(f"--region={name}" for name in names), "-o", "b").status == 0
    assert cli("merge", "a", "b", "-t", 1, "-o", "both").status == 0
    assert contents(tmp_path / "both")[:3] == contents(tmp_path / "b")[:3]


def test_the_sites_of_23s_rrna(data, tmp_path):
    folder = data / "rna002_ecoli_23s"
    _, rows = scan(tmp_path / "scan", **real(folder, "native", "ref.fa", "ivt"))

    known = np.loadtxt(folder / "native.truth.bed", int, usecols=1)
    gaps = abs(known[:, None] - rows[rows.status != "."].position.values)
    assert (gaps.min(axis=1) <= 2).sum() >= 18
    assert np.median(gaps.min(axis=0)) <= 1 and (gaps.min(axis=0) <= 10).mean() >= 0.9


def test_pseudouridine_55_of_trnas(data, tmp_path):
    folder = data / "rna004_ecoli_trna"
    _, rows = scan(tmp_path / "scan", **real(folder, "wt", "reference.fa", "trub"))

    best = rows.loc[rows.groupby("contig").score.idxmax()].set_index("contig").position
    known = pd.read_csv(folder / "wt.truth.bed", sep="\t", header=None, index_col=0)[1]
    assert (abs(best - known) <= 1).all()


@pytest.mark.parametrize(
    ("folder", "sample", "reference", "expected"),
    [
        ("r94_ecoli", "native", "../ecoli_k12.fa", {"CCWGG:1": "5mC", "GATC:1": "6mA"}),
        ("r9_ecoli_pacbio", "native", "ref.fa", {"CCWGG:1": "5mC", "GATC:1": "6mA"}),
        ("r9_ecoli_controls", "sssi", "../ecoli_k12.fa", {"CG:0": "5mC"}),
        ("r10_human_controls", "mod", "ref.fa.gz", {"CG:0": "5mC"}),
        ("r94_ecoli", "amplified", "../ecoli_k12.fa", {}),
        ("r10_human_controls", "can", "ref.fa.gz", {}),
        ("rna001_curlcake_m6a", "unmod", "reference.fa", {}),
        ("rna004_betagal", "ivt", "reference.fa", {}),
    ],
)
def test_motifs_without_a_control(data, tmp_path, folder, sample, reference, expected):
    run, _ = scan(tmp_path / "scan", **real(data / folder, sample, reference))
    assert {motif["motif"]: next(iter(motif["ranking"])) for motif in run["motifs"]} == expected


def test_a_control_of_another_locus_still_takes_away_its_motifs(data, tmp_path):
    folder = data / "r9_ecoli_controls"
    files = real(folder, "sssi", "../ecoli_k12.fa", "pcr")
    assert [motif["motif"] for motif in scan(tmp_path / "pcr", **files)[0]["motifs"]] == ["CG:0"]

    with pysam.AlignmentFile(files["bam"]) as bam:
        far = [read.query_name for read in bam if abs(read.reference_start - 3_500_000) > 50_000]
    files = real(folder, "sssi", "../ecoli_k12.fa", "sssi") | {"read_list": tmp_path / "far.txt"}
    (tmp_path / "one.txt").write_text(far.pop())
    (tmp_path / "far.txt").write_text("\n".join(far))
    assert not scan(tmp_path / "same", **files, control_read_list=tmp_path / "one.txt")[0]["motifs"]


@pytest.mark.parametrize(("name", "most"), [("draft", 3), ("strain", 10)])
def test_errors_of_the_reference_are_variants(cli, data, tmp_path, name, most):
    folder = data / "faults" / name
    files = "--bam", folder / "reads.bam", "--reference", folder / "ref.fa"
    outcome = cli("scan", "--reads", data / "r94_ecoli/amplified.pod5", *files, "-t", 1)

    names = pd.read_csv(tmp_path / "scan/peaks.bed", sep="\t", header=None)[3]
    assert (names == "peak").sum() <= most and (names == "variant").sum() >= 20
    assert "polish" in outcome.err and table(tmp_path / "scan", "motifs.tsv").empty


def test_each_genome_of_a_community_has_its_own_motifs(data, tmp_path):
    names = "r94_na12878/na12878", "r94_ecoli/native", "r94_ecoli/amplified"
    folder = data / "faults/metagenome"
    files = {"bam": folder / "reads.bam", "reference": folder / "ref.fa"}
    (tmp_path / "bins.csv").write_text("bin,contig\r\nE. coli,bacterium\r\n")

    reads = [data / f"{name}.pod5" for name in names]
    run, _ = scan(tmp_path / "scan", reads=reads, bins=tmp_path / "bins.csv", **files)

    rows = table(tmp_path / "scan", "contig_motifs.tsv")
    modified = rows[rows.fraction > 0.1]
    assert len(rows) == 9 and (modified.fraction > 0.6).all()
    assert {*zip(modified.contig, modified.motif, strict=True)} == {
        ("host", "CG:0"),
        ("bacterium", "CCWGG:1"),
        ("bacterium", "GATC:1"),
    }
    assert {motif["found_in"] for motif in run["motifs"]} == {"host", "E. coli"}
    assert "Motifs by contig" in Page(tmp_path / "scan/report.html").text


def test_an_analogue_at_every_g_is_a_motif_of_one_letter(data, tmp_path):
    files = real(data / "rna002_eligos_m7g", "m7g", "reference.fa", "unmod")
    run, _ = scan(tmp_path / "scan", **files)

    assert [motif["motif"] for motif in run["motifs"]] == ["G:0"]
    assert run["reads"]["called"] > 0.8 * run["reads"]["total"]


def test_call_does_not_confirm_positions_that_were_chosen_for_deviating(data, tmp_path):
    files = real(data / "rna002_ecoli_23s", "ivt", "ref.fa")
    _, rows = scan(tmp_path / "scan", **files)
    best = rows[rows.base == "T"].nlargest(8, "score").sort_values("position")
    lines = (
        f"{at.contig}\t{at.position}\t{at.position + 1}\tpeak\t0\t+\n" for at in best.itertuples()
    )
    (tmp_path / "peaks.bed").write_text("".join(lines))

    options = {"sites": tmp_path / "peaks.bed", "mods": "pseudouridine", "threads": 1}
    modcall.call(**files, **options, output=tmp_path / "calls")

    assert "modified" not in {*table(tmp_path / "calls", "sites.tsv.gz").status}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("other\tbin1\n", "no line of"),
        ("simulated\n", "line 1: simulated has no bin"),
        ("simulated\ta\nsimulated\tb\n", "line 2: simulated is in two bins"),
    ],
)
def test_a_bad_table_of_bins_is_refused(cli, pair, tmp_path, text, message):
    (tmp_path / "bins.tsv").write_text(text)
    outcome = cli("scan", "--reads", pair["reads"], "--bins", "bins.tsv")
    assert outcome.status == 1 and message in outcome.err


def test_q_values_are_benjamini_and_hochbergs():
    p = np.random.default_rng(0).uniform(size=5000) ** np.repeat([1, 12], [4800, 200])
    scores = -np.log10(p).astype(np.float32)
    words, choices = QValues([count_scores(scores)]).spelled(scores)
    assert np.array(words, float)[choices] == pytest.approx(false_discovery_control(p), rel=0.03)
