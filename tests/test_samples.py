"""Calling several samples at once, from a sample sheet or by a tag."""

import json
import shutil

import pytest
from synthetic import HashEngine, Results, Sample, random_sequence

from modcall import call
from modcall.calling.merge import merge
from modcall.chemistry.pores import get_chemistry
from modcall.errors import ModcallError
from modcall.reads.sheet import choose_sides, read_sheet
from modcall.tables.bundled import canonical_table

HEADER = "sample,condition,reads,bam\n"
ROWS = "".join(f"{n},{c},{n}/fast5,{n}/reads.sam\n" for n, c in zip("abc", "xxy", strict=True))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for number, name in enumerate("abc"):
        sample = Sample(folder / name)
        for read in range(6 + number):
            sample.add(f"{name}{read}", 200 * read, 700, tags=[f"RG:Z:{name}"])
    (folder / "sheet.csv").write_text(HEADER + ROWS)
    return folder


def run(output, threads=1, **options):
    mods = Sample.modifications(Sample, None)
    table = canonical_table(get_chemistry("r9.4"))
    table = type(table)(**vars(table) | {"modifications": mods})
    engine = HashEngine(mods)
    return call(model=table, engine=engine, motifs="CG", output=output, threads=threads, **options)


def run_sheet(study, output, sheet="sheet.csv", **options):
    return run(output, sample_sheet=study / sheet, reference=study / "a/ref.fa", **options)


def tagged(folder, values):
    sample = Sample(folder)
    for number, value in enumerate(values):
        sample.add(f"read{number}", 100 * number, 500, tags=[value] if value else [])
    return {"reads": sample.reads, "bam": sample.sam, "reference": sample.reference}


def test_each_sample_of_a_sheet_gets_the_evidence_that_it_has_alone(study, tmp_path):
    summary = run_sheet(study, tmp_path / "all")
    assert [one.reads_called for one in summary.samples.values()] == [6, 7, 8]
    alone = run(tmp_path / "b", reads=study / "b/fast5")
    columns = ["read_id", "position", "llr"]
    assert summary.samples["b"].calls[columns].equals(alone.calls[columns])
    assert summary.samples["b"].run["reads"] == alone.run["reads"]
    assert summary.samples["c"].run["experiment"]["condition"] == "y"


def test_parts_of_an_experiment_merge_into_the_whole_one(study, tmp_path):
    parts = [
        run_sheet(study, tmp_path / str(n), regions=region, allow_empty=True).folder
        for n, region in enumerate(["chr1:1-1750", "chr1:1751-3000"])
    ]
    merged, whole = merge(parts, output=tmp_path / "merged"), run_sheet(study, tmp_path / "whole")
    assert merged.run == whole.run
    for name in "abc":
        one, other = (Results(summary.folder / name) for summary in (merged, whole))
        assert (one.content, one.run) == (other.content, other.run)
        assert one.text("report.html") == other.text("report.html")


def test_groups_of_a_tag_stay_inside_the_folder_at_any_number_of_workers(tmp_path):
    values = ["BC:Z:../up", "BC:Z:one", "BC:Z:ONE", "BC:Z:one", None, "BC:Z:<b>"]
    inputs = tagged(tmp_path / "in", values)
    summary = run(tmp_path / "out", group_by="BC", **inputs)
    counts = {name: one.reads_called for name, one in summary.samples.items()}
    assert counts == {"<b>": 1, "ONE": 1, "one-2": 2, "_._up": 1, "untagged": 1}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert "<b></a>" not in (tmp_path / "out/report.html").read_text()
    run(tmp_path / "two", 2, group_by="BC", **inputs)
    assert Results(tmp_path / "two/ONE").content == Results(tmp_path / "out/ONE").content
    with pytest.raises(ModcallError, match="has the tag HP"):
        run(tmp_path / "none", group_by="HP", **inputs)


def test_pooled_barcodes_are_pointed_out(tmp_path, caplog):
    summary = run(tmp_path / "out", **tagged(tmp_path / "in", ["BC:Z:one", "BC:Z:two"]))
    assert "--group-by BC" in caplog.text
    assert summary.run["mixed_samples"] == ["one", "two"]


def test_a_sample_without_calls_fails_the_run_but_not_the_others(study, tmp_path):
    Sample(tmp_path / "poor").add("poor", 0, quality=0)
    (study / "poor.csv").write_text(f"{HEADER}{ROWS}d,y,{tmp_path}/poor/fast5,\n")
    with pytest.raises(ModcallError, match="in d, no read was called: low mapping"):
        run_sheet(study, tmp_path / "out", "poor.csv")
    assert len(json.loads((tmp_path / "out/experiment.json").read_text())["samples"]) == 4


def test_copies_and_mixed_chemistries_are_refused_before_any_work(study, tmp_path):
    shutil.copytree(study / "a", tmp_path / "copy")
    Sample(tmp_path / "other", chemistry="r10.4.1").add("other", 0)
    for name, message in (("copy", "a and d have the same reads"), ("other", "several chemistr")):
        (study / "bad.csv").write_text(f"{HEADER}{ROWS}d,y,{tmp_path / name}/fast5,\n")
        with pytest.raises(ModcallError, match=message):
            run_sheet(study, tmp_path / "out", "bad.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "other"]


def test_samples_may_share_signal_files_or_read_ids(study, tmp_path):
    same_ids = Sample(tmp_path / "d", {"chr1": random_sequence(3000)})
    same_ids.add("a0", 0, 300).add("a1", 0, 300)
    rows = f"a,x,.,a/reads.sam\nb,x,.,b/reads.sam\nd,y,{same_ids.reads},{same_ids.sam}\n"
    (study / "shared.csv").write_text(HEADER + rows)
    samples = run_sheet(study, tmp_path / "out", "shared.csv").samples
    assert [one.reads_called for one in samples.values()] == [6, 7, 2]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy study;;;\r\n\r\nSample;Condition;Reads;BAM\r\n"
        + ROWS.replace(",", ";").replace("\n", "\r\n")
        + ";;;\r\n",
        "# comment\n" + (HEADER + ROWS).replace(",", "\t").replace("x\t", "x\xa0\t", 1),
        HEADER.replace("\n", ",notes\n") + ROWS.replace("\n", ',"two,\nlines"\n'),
    ],
)
def test_a_sheet_from_a_spreadsheet_reads_as_a_clean_one(study, text):
    (study / "saved.txt").write_bytes(text.encode())
    found, clean = (
        [(name, condition, inputs.describe()) for name, condition, inputs in read_sheet(path)]
        for path in (study / "saved.txt", study / "sheet.csv")
    )
    assert found == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("d,y,absent,", "line 5: .*absent does not exist"),
        ("d,y,a/fast5,b/../a/reads.sam", "to both a and d"),
        ("../d,y,a/fast5,", "holds a slash"),
        ("A,x,a/fast5,", "would share a folder"),
        ("a,y,a/fast5,", "one condition"),
        ("d,,a/fast5,", "condition is empty"),
    ],
)
def test_faults_in_a_sheet_are_named(study, row, message):
    (study / "faulty.csv").write_text(f"{HEADER}{ROWS}{row}\n")
    with pytest.raises(ModcallError, match=message):
        read_sheet(study / "faulty.csv")


def test_a_name_that_the_locale_cannot_write_is_refused_at_once(study, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "ascii")
    (study / "accent.csv").write_text(f"{HEADER}Zoë,x,a/fast5,\n", "utf-8")
    with pytest.raises(ModcallError, match="line 2: the sample name 'Zoë' .* UTF-8"):
        run_sheet(study, tmp_path / "out", "accent.csv")


def test_sides_are_conditions_or_samples(study):
    samples = read_sheet(study / "sheet.csv")
    assert choose_sides(samples, ["x", "c"]) == (samples[:2], samples[2:])
    for between, message in ((["x", "z"], "neither a condition"), (["x", "a"], "both sides")):
        with pytest.raises(ModcallError, match=message):
            choose_sides(samples, between)
