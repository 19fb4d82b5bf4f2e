import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from synthetic import Results, Sample, random_sequence

from modcall import call, predict_table, write_table
from modcall.calling.merge import merge
from modcall.errors import ModcallError

MARKS = {"mods": ["5mC", "5hmC", "6mA"], "motifs": ["CG", "GATC:1"]}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    contigs = {"chr2": random_sequence(2000, 1), "chr1": random_sequence(3000)}
    sample = Sample(tmp_path_factory.mktemp("merge"), contigs).add_many(40)
    sample.add("poor", 900, quality=0).add("absent", 900, signal=False).add("unmapped", 0, flag=4)
    count = contigs["chr1"][900:1100].count("C")
    sample.add("tagged", 900, tags=[f"MM:Z:C+f?{',0' * count};", f"ML:B:C{',200' * count}"])
    sample.add("bad tags", 990, tags=["ns:i:99999"]).add_signal("parent", 5000)
    for name, start in (("first", 100), ("second", 2500)):
        sample.add(name, start, tags=["pi:Z:parent"], signal=False)
    return sample


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ([["chr1:1001-1003"], ["chr1:1004-2999"], ["chr1:3000"], ["chr1:1-1000", "chr2"]], []),
        ([["chr1:1-300", "chr1:901-1000"], ["chr1:501-900"]], ["chr1:1-300", "chr1:501-1000"]),
    ],
)
def test_parts_merge_into_exactly_a_single_run(sample, tmp_path, parts, whole):
    folders = [
        sample.call(tmp_path / str(number), regions=regions, allow_empty=True, **MARKS).folder
        for number, regions in enumerate(parts)
    ]
    merged = Results(merge(folders, output=tmp_path / "merged").folder)
    single = sample.call(tmp_path / "single", regions=whole, **MARKS)
    assert merged.content == single.content
    assert merged.text("run.json") == single.text("run.json")


def test_the_native_engine_gives_a_read_the_same_calls_in_each_part(cli, example, tmp_path):
    contig, length = (example / "reference.fa.fai").read_text().split()[:2]
    inputs = ["call", "--reads", example / "fast5", "--motif", "CG", "-t", 1]
    borders = [*range(0, int(length), int(length) // 5), int(length)]
    for start, end in zip(borders, borders[1:], strict=False):
        region = f"{contig}:{start + 1}-{end}"
        assert cli(*inputs, "--region", region, "--allow-empty", "-o", start).status == 0
    assert cli("merge", *borders[:-1], "-o", "merged").status == 0
    assert cli(*inputs, "-o", "single").status == 0
    assert Results(tmp_path / "merged").content == Results(tmp_path / "single").content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": "chr1:1000-2000"}, "overlap"),
        ({}, "overlap"),
        ({"regions": "chr2", "threshold": 0.9}, "differ in settings.threshold"),
    ],
)
def test_parts_that_do_not_fit_are_refused(sample, tmp_path, options, message):
    first = sample.call(tmp_path / "a", regions="chr1:1-1000").folder
    with pytest.raises(ModcallError, match=message):
        merge([first, sample.call(tmp_path / "b", **options).folder], output=tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize(
    ("regions", "names"),
    [
        ([], ["calls.tsv.gz", "sites.tsv.gz", "sites.bed", "segments.bed"]),
        (["chr1"], ["evidence.bin.gz"]),
    ],
)
def test_a_part_that_was_cut_short_is_refused(sample, tmp_path, regions, names):
    part = sample.call(tmp_path / "piece", regions=regions)
    for name in (*names, "reads.tsv.gz", "calls.bam", "run.json"):
        intact = (part.folder / name).read_bytes()
        (part.folder / name).write_bytes(intact[:-40])
        with pytest.raises(ModcallError, match="piece"):
            merge([part.folder], output=tmp_path / "merged")
        (part.folder / name).write_bytes(intact)
    assert Results(merge([part.folder], output=tmp_path / "merged").folder).content == part.content


def halves(example, folder, **options):
    """The example's two halves, called apart."""
    options = {"reads": example / "fast5", "motifs": "CG", "threads": 1} | options
    return [
        call(regions=region, output=folder / str(number), **options).folder
        for number, region in enumerate(["simulated:1-3000", "simulated:3001"])
    ]


def test_tables_are_compared_by_content_and_not_by_path(example, tmp_path):
    table, file = predict_table(), tmp_path / "5mC.model"
    write_table(table, file)
    first, _ = halves(example, tmp_path / "before", model=file)
    _, moved = halves(example, tmp_path / "moved", model=shutil.copy(file, tmp_path / "b.model"))
    (shifts,) = table.shifts
    write_table(replace(table, shifts=(replace(shifts, level=0.9 * shifts.level),)), file)
    _, edited = halves(example, tmp_path / "after", model=file)
    with pytest.raises(ModcallError, match="differ in the content of their table"):
        merge([first, edited], output=tmp_path / "merged")
    assert merge([first, moved], output=tmp_path / "merged").reads_called == 40


def test_parts_that_learn_and_have_a_control_merge_into_a_single_run(cli, tmp_path):
    made = ["simulate", "--mod", "BrdU", "-n", 40, "--length", 500]
    pulse = ["--pattern", "reads", "--effect", 3]
    assert cli(*made, "--genome-size", 1000, *pulse, "-o", "run").status == 0
    assert cli(*made, "--reference", "run/reference.fa", "--share", 0, "--seed", 1).status == 0
    inputs = ["call", "--reads", "run/fast5", "--control-reads", "simulated/fast5"]
    inputs += ["--mod", "BrdU", "--motif", "T", "-t", 1]
    assert cli(*inputs, "-o", "single").status == 0
    assert cli(*inputs, "--region", "simulated:1-300", "-o", "a").status == 0
    assert cli(*inputs, "--region", "simulated:301", "-o", "b").status == 0
    assert cli("merge", "b", "a", "-o", "merged").status == 0
    merged, single = Results(tmp_path / "merged"), Results(tmp_path / "single")
    assert single.run["learning"]["found"] and single.run["segments"]
    assert (merged.content, merged.run) == (single.content, single.run)
    assert merged.text("learned.model") == single.text("learned.model")

    assert cli(*inputs, "--region", "simulated:301", "--seed", 1, "-o", "other").status == 0
    assert "differ in the content of their" in cli("merge", "a", "other").err


def test_a_part_is_never_replaced_and_newer_formats_are_refused(sample, tmp_path):
    part = sample.call(tmp_path / "part")
    with pytest.raises(ModcallError, match="also an input"):
        merge([part.folder], output=part.folder, force=True)
    with pytest.raises(ModcallError, match="different versions of modcall"):
        merge([Path(__file__).parent / "released/0.2.0/call/part1", part.folder])
    (part.folder / "run.json").write_text(json.dumps(part.run | {"format_version": 99}))
    with pytest.raises(ModcallError, match="upgrade modcall"):
        merge([part.folder], output=tmp_path / "merged")
