"""`call` is right by default on real reads, whether the modification is there or not."""

import numpy as np
import pysam
import pytest
from synthetic import Results, random_sequence

import modcall

FOLDERS = {
    "amplified": "r94_ecoli",
    "can": "r10_human_controls",
    "mod": "r10_human_controls",
    "ivt": "rna002_ecoli_23s",
    "na12878": "r94_na12878",
}


@pytest.fixture
def call(data, tmp_path):
    """Learning is left off for speed, so the tables are at their vaguest."""

    def run(sample, folder=None, most_reads=None, **options):
        home = data / (folder or FOLDERS[sample])
        options = {
            "reads": home / f"{sample}.pod5",
            "bam": home / f"{sample}.bam",
            "reference": min(home.glob("ref.fa*"), default=data / "ecoli_k12.fa"),
            "learn": False,
        } | options
        if most_reads:
            with pysam.AlignmentFile(options["bam"]) as bam:
                names = sorted({record.query_name for record in bam})[:most_reads]
            options["read_list"] = tmp_path / "reads"
            options["read_list"].write_text("\n".join(names))
        output = tmp_path / f"calls{len(list(tmp_path.iterdir()))}"
        return Results(modcall.call(**options, threads=1, output=output).folder)

    return run


def counts(results):
    """The valid and the modified calls of each row of sites.bed."""
    return np.array([(row[9], row[11]) for row in results.sites], int).reshape(-1, 2).T


def modified_fraction(results):
    return results.run["calls"]["modified"] / results.run["read_sites"]["total"]


@pytest.mark.parametrize(
    ("sample", "mod", "motif", "most_reads"),
    [
        ("ivt", "pseudouridine", "T", None),
        ("ivt", "m5C", "C", 80),
        ("ivt", "inosine", "A", 80),
        ("amplified", "5mC", "CG", 25),
        ("amplified", "5hmC", "C", 12),
        ("can", "6mA", "A", None),
    ],
)
def test_an_absent_modification_is_not_reported(call, sample, mod, motif, most_reads):
    results = call(sample, most_reads=most_reads, mods=mod, motifs=motif)
    valid, modified = counts(results)
    assert modified.sum() <= 0.01 * valid.sum() and modified_fraction(results) < 0.01
    found = results.run["sample"][mod]
    assert found["status"] in ("no evidence", "cannot tell") and not found["fraction"]
    assert found["sites"]["modified"] == 0 and results.run["segments"] <= 1


def test_shifts_learned_on_another_rna_run_find_nothing_in_unmodified_reads(call):
    results = call("ivt", mods="m6A", motifs="DRACH:2")
    valid, modified = counts(results)
    assert modified.sum() <= 0.01 * valid.sum()
    assert results.run["sample"]["m6A"]["status"] == "cannot tell"


def test_a_methylated_sample_reads_as_such(call):
    results = call("mod", motifs="CG")
    valid, modified = counts(results)
    assert modified.sum() >= 0.98 * valid.sum() and modified_fraction(results) > 0.75
    assert results.run["sample"]["5mC"]["fraction"] > 0.97


def test_a_rare_motif_is_not_hidden_among_all_other_sites(call, data):
    rows = map(str.split, (data / "r94_ecoli/native.dam_dcm.bed").read_text().splitlines())
    dcm = {(row[1], row[5]) for row in rows if row[3] == "m"}
    calls = {True: [], False: []}
    for row in call("native", "r94_ecoli", motifs="C").calls:
        calls[(row["position"], row["strand"]) in dcm].append(row["call"])
    assert calls[True].count("modified") >= 0.6 * len(calls[True]) > 30
    assert calls[True].count("canonical") <= 0.08 * len(calls[True])
    assert calls[False].count("modified") <= 0.01 * len(calls[False])


def test_pseudouridines_are_never_unmodified_and_a_control_finds_them(call, data):
    folder = data / "rna002_ecoli_23s"
    control = {"control_reads": folder / "ivt.pod5", "control_bam": folder / "ivt.bam"}
    known = [1910, 1916, 2456, 2503, 2579, 2603, 2604]
    for given, least in (({}, 0), (control, 4)):
        results = call("native", folder.name, mods="pseudouridine", motifs="T", **given)
        status = {int(row["position"]): row["status"] for row in results.table("sites.tsv.gz")}
        found = [status[position] for position in known]
        assert "unmodified" not in found and found.count("modified") >= least
        assert list(status.values()).count("modified") < 20


def test_a_table_learned_at_one_site_claims_nothing_elsewhere(call, data, tmp_path):
    folder = data / "rna002_ecoli_23s"
    (tmp_path / "site.bed").write_text("NR_103073.1\t2068\t2069\n")
    inputs = {"reads": folder / "native.pod5", "bam": folder / "native.bam", "max_reads": 40}
    inputs |= {"control_reads": folder / "ivt.pod5", "control_bam": folder / "ivt.bam"}
    table = modcall.learn(**inputs, mods="m7G", sites=tmp_path / "site.bed", threads=1).table
    learned, de_novo = (
        modified_fraction(call("ivt", most_reads=30, motifs="G", prior="flat", **options))
        for options in ({"model": table}, {"mods": "m7G"})
    )
    assert learned <= de_novo
    assert modified_fraction(call("ivt", most_reads=30, motifs="G", model=table)) < 0.01


@pytest.mark.parametrize(
    ("name", "sample"),
    [("variant_beside", "amplified"), ("variant_lost", "amplified"), ("variant_lost_r10", "can")],
)
def test_a_variant_is_no_modification_even_under_a_flat_prior(call, data, name, sample):
    folder = data / "faults" / name
    files = {"bam": "reads.bam", "reference": "ref.fa", "sites": "sites.bed"}
    results = call(sample, prior="flat", **{key: folder / file for key, file in files.items()})
    assert results.run["calls"]["modified"] <= 0.08 * results.run["read_sites"]["called"]
    other_base = sum(int(row[16]) for row in results.sites) / results.run["read_sites"]["total"]
    variants = results.run["sample"]["5mC"]["sites"]["variant"]
    assert (other_base > 0.25 and variants > 50) if "lost" in name else variants == 0


def test_no_table_is_learned_from_variants(call, data):
    folder = data / "faults/variant_lost_r10"
    files = {"bam": "reads.bam", "reference": "ref.fa", "sites": "sites.bed"}
    run = call("can", learn=True, **{key: folder / file for key, file in files.items()}).run
    assert "sequence variants" in run["learning"]["findings"]["5mC"]["summary"]
    assert run["calls"]["modified"] <= 0.01 * run["read_sites"]["called"]


def test_no_6ma_is_learned_from_human_reads(data):
    reads = data / "r94_na12878/na12878.pod5"
    with pytest.raises(modcall.ModcallError, match="6mA"):
        modcall.learn(reads=reads, mods="6mA", motifs="GATC:1", de_novo=True, threads=1)


def test_5mc_is_not_taken_for_5hmc(call):
    results = call("na12878", mods="5hmC", motifs="CG")
    assert modified_fraction(results) < 0.03 and results.run["sample"]["5hmC"]["status"] != "found"
    assert results.run["sample"]["5mC"]["fraction"] > 0.7


def test_a_tandem_repeat_is_called_as_well_as_unique_sequence(cli, tmp_path):
    wrong = []
    for name, middle in (
        ("a", random_sequence(6000, 2)),
        ("b", f"{random_sequence(38, 3)}CG" * 150),
    ):
        (tmp_path / "in.fa").write_text(
            f">c\n{middle.join(random_sequence(300, n) for n in (0, 1))}"
        )
        assert (
            cli("simulate", "--reference", "in.fa", "-n", 12, "--length", 3000, "-o", name).status
            == 0
        )
        run = modcall.call(reads=f"{name}/fast5", motifs="CG", prior="flat", threads=1)
        scores = modcall.evaluate([(run.folder, f"{name}/truth.tsv")])
        wrong.append(1 - scores["balanced_accuracy"])
    assert wrong[1] < wrong[0] + 0.04
