"""Signal files, and the chemistry that they name."""

import os
import resource
import shutil
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from synthetic import Sample

from modcall.chemistry.detection import RunInfo, choose_chemistry, detect_chemistry
from modcall.errors import ModcallError
from modcall.reads.signals.base import DAMAGE, find_signal_files, reader_for
from modcall.reads.signals.index import SignalIndex


def signals(path, scratch):
    with closing(reader_for(path)(path, scratch)) as file:
        ids, chunks = map(np.concatenate, zip(*file.list_reads(), strict=True))
        names = enumerate(ids.astype(str).tolist())
        return {name: file.signal(name, chunks[chunks["read"] == n]) for n, name in names}


def chemistry_of(path, scratch):
    with closing(reader_for(path)(path, scratch)) as file:
        return choose_chemistry(dict.fromkeys(file.runs(), path), None).name


def by_vendor(path):
    """Samples and currents as Oxford Nanopore's own libraries read them."""
    if path.suffix == ".pod5":
        import pod5

        with pod5.Reader(path) as file:
            return {str(read.read_id): read.signal_pa for read in file}
    from ont_fast5_api.fast5_interface import get_fast5_file

    with get_fast5_file(str(path)) as file:
        return {read.get_read_id(): read.get_raw_data(scale=True) for read in file.get_reads()}


def test_every_real_container_opens_and_agrees_with_the_vendor(data, tmp_path):
    files = find_signal_files([data / "containers"])
    assert len(files) == 26
    for path in files:
        found = signals(path, tmp_path)
        assert found and all(len(signal.raw) for signal in found.values()), path
        if path.suffix in (".fast5", ".pod5"):
            for signal, expected in zip(found.values(), by_vendor(path).values(), strict=True):
                currents = (signal.raw + signal.offset) * signal.scale
                np.testing.assert_allclose(currents, expected, rtol=1e-5, atol=1e-4)


def test_formats_give_identical_signal(data, tmp_path):
    folder = data / "r94_ecoli"
    expected = signals(folder / "amplified.pod5", tmp_path)
    singles = {}
    for path in find_signal_files([folder / "amplified_fast5"]):
        singles |= signals(path, tmp_path)
    for found in (singles, signals(folder / "amplified.blow5", tmp_path)):
        assert found.keys() == expected.keys()
        for name, signal in found.items():
            assert np.array_equal(signal.raw, expected[name].raw)
            assert replace(signal, raw=None) == replace(expected[name], raw=None)


def test_a_large_file_is_listed_in_pieces(data, tmp_path, monkeypatch):
    import pod5

    monkeypatch.setattr("modcall.reads.signals.index._MOST_HELD_ROWS", 900)
    with pod5.Reader(data / "r94_ecoli/native.pod5") as file:
        read = next(iter(file)).to_read()
    ids = [uuid.uuid5(read.read_id, str(number)) for number in range(2100)]
    with pod5.Writer(tmp_path / "many.pod5") as file:
        for number, name in enumerate(ids):
            file.add_read(replace(read, read_id=name, signal=np.full(9, number, np.int16)))
    with closing(SignalIndex([tmp_path / "many.pod5"], tmp_path, 1)) as index:
        places = index.locate([str(name) for name in ids])
        assert [index.signal("", at).raw[0] for at in places] == list(range(index.count))


def test_vbz_equals_gzip(data, tmp_path):
    folder = data / "containers/ont_fast5_api"
    vbz, gzip = (signals(folder / f"{name}.fast5", tmp_path) for name in ("vbz_reads", "batch_0"))
    assert [s.raw.tolist() for s in vbz.values()] == [s.raw.tolist() for s in gzip.values()]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_uncompressed_pod5(data, tmp_path):
    import pod5

    source, plain = data / "r94_ecoli/native.pod5", tmp_path / "plain.pod5"
    kind = pod5.SignalType.UncompressedSignal
    with pod5.Reader(source) as file, pod5.Writer(plain, signal_compression_type=kind) as copy:
        copy.add_reads([read.to_read() for read in file])
    found, expected = signals(plain, tmp_path), signals(source, tmp_path)
    assert all(np.array_equal(found[name].raw, expected[name].raw) for name in expected)


def test_nothing_is_written_beside_the_input_or_in_the_working_folder(data, tmp_path, monkeypatch):
    folder, scratch = tmp_path / "my reads", tmp_path / "scratch"
    for made in (folder, scratch):
        made.mkdir()
    for name in ("slow5lib/exp_1_lossless.blow5", "pod5/multi_fast5_zip_v0.pod5"):
        shutil.copy(data / "containers" / name, folder)
    monkeypatch.chdir(folder)
    before = folder.stat().st_mtime_ns
    with closing(SignalIndex(find_signal_files([folder]), scratch, 1)) as index:
        assert index.count > 10 and not index.damaged
    assert folder.stat().st_mtime_ns == before


def test_a_full_disk_is_not_taken_for_damage_when_an_old_pod5_is_upgraded(data, tmp_path):
    """The reader knows this case only by the wording of the pod5 library's error."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    reader_for(path := data / "containers/pod5/multi_fast5_zip_v0.pod5")
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(ModcallError, match="cannot write the upgraded tables"):
            signals(path, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_single_and_multi_read_layouts_mix_in_nested_folders(tmp_path):
    sample = Sample(tmp_path).add("single", 0).add("multi", 100)
    (sample.reads / "pass/0").mkdir(parents=True)
    (sample.reads / "pass/loop").symlink_to(sample.reads)
    (sample.reads / "._single.fast5").write_text("macOS litter")
    source = sample.reads / "multi.fast5"
    with h5py.File(source) as old, h5py.File(sample.reads / "pass/0/a.FAST5", "w") as new:
        old.copy("UniqueGlobalKey", new, "read_multi")
        old.copy("Raw/Reads/Read_1", new["read_multi"], "Raw")
    source.unlink()
    run = sample.call().run
    assert (run["reads"]["called"], run["damaged_files"]) == (2, {})


def test_a_read_stored_twice_counts_once(tmp_path):
    sample = Sample(tmp_path).add("a", 0)
    shutil.copy(sample.reads / "a.fast5", sample.reads / "copy.fast5")
    assert sample.call().run["reads"] == {"total": 1, "called": 1, "skipped": {}}


@pytest.mark.parametrize(
    "name", ["r94_ecoli/native.pod5", "containers/slow5tools/compress_fast5.fast5"]
)
def test_truncated_files_raise_damage(data, tmp_path, name):
    content, path = (data / name).read_bytes(), tmp_path / Path(name).name
    for size in (0, 10, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:size])
        with pytest.raises(DAMAGE):
            signals(path, tmp_path)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("r9_ecoli_controls/pcr.pod5", "r9"),
        ("r94_ecoli/amplified.blow5", "r9.4"),
        ("r94_na12878/na12878.pod5", "r9.4"),
        ("r10_human_controls/can.pod5", "r10.4.1"),
        ("rna002_ecoli_23s/ivt.pod5", "rna002"),
        ("containers/dorado/rna004_pt_50.pod5", "rna004"),
        ("containers/dorado/dna_r10*.pod5", "r10.4.1"),
        ("containers/basecalled_fast5/lemon*", "r9"),
        ("containers/slow5tools/single_fast5_v2.0.fast5", "rna002"),
        ("containers/pod5/multi_fast5_zip_v0.pod5", "r9.4"),
    ],
)
def test_chemistry_of_real_runs(data, tmp_path, pattern, expected):
    assert chemistry_of(next(data.glob(pattern)), tmp_path) == expected


@pytest.mark.parametrize(
    ("runs", "requested", "message"),
    [
        (["FLO-PRO111 sqk-lsk109"], None, "R10.3 pore"),
        (["FLO-MIN114 dna_r10.4.1_e8.2_260bps_hac.cfg"], None, "260 bases/s"),
        (["sqk-lsk109"], None, "give --chemistry"),
        (["FLO-MIN114", "FLO-MIN106"], None, "several chemistries"),
    ],
)
def test_chemistry_is_refused(runs, requested, message):
    with pytest.raises(ModcallError, match=message):
        choose_chemistry({RunInfo((text,)): Path("a.pod5") for text in runs}, requested)


@pytest.mark.parametrize(
    "kit",
    [
        "LSK114",
        "LSK114-XL",
        "ULK114",
        "RAD114",
        "PCS114",
        "NBD114-24",
        "NBD114-96",
        "RBK114-24",
        "RBK114-96",
        "RPB114-24",
        "MLK114-96-XL",
        "16S114-24",
        "PCB114-24",
    ],
)
def test_each_kit_has_the_speed_that_dorado_gives_it(kit):
    def detect(kit):
        metadata = {"flow_cell_product_code": "FLO-PRO114M", "sequencing_kit": f"sqk-{kit.lower()}"}
        return detect_chemistry(RunInfo.from_metadata(metadata))

    assert detect(kit).name == "r10.4.1"
    assert detect(f"{kit}-260") == detect("APK114") == "r10.4.1 at 260 bases/s"


def test_the_option_settles_silent_metadata():
    assert choose_chemistry({RunInfo(()): Path("a.pod5")}, "R9.4.1").name == "r9.4"


def test_direct_cdna_is_dna_whatever_the_type_of_experiment():
    metadata = {"flowcell_type": "flo-min106", "sequencing_kit": "sqk-dcs108"}
    run = RunInfo.from_metadata(metadata | {"experiment_type": "rna"})
    assert choose_chemistry({run: Path("a.pod5")}, None).name == "r9.4"


def test_the_option_overrules_metadata_only_if_the_signal_fits(cli, example):
    shutil.copytree(example / "fast5", "fast5")
    for path in Path("fast5").iterdir():
        with h5py.File(path, "r+") as file:
            file["UniqueGlobalKey/context_tags"].attrs["sequencing_kit"] = "sqk-rna002"
    inputs = "--reads", "fast5", "--bam", example / "reads.bam", "--reference"
    inputs = "align", "-q", *inputs, example / "reference.fa", "--chemistry"
    right = cli(*inputs, "r9.4", "-o", "right")
    assert right.status == 0 and "was sequenced with rna002" in right.err
    assert cli(*inputs, "rna004", "-o", "wrong").status == 1


@pytest.mark.parametrize(
    ("stem", "reference", "wrong"),
    [
        ("r94_ecoli/amplified", "ecoli_k12.fa", "r9"),
        ("r9_ecoli_controls/sssi", "ecoli_k12.fa", "r9.4"),
        ("rna002_ecoli_23s/ivt", "rna002_ecoli_23s/ref.fa", "rna004"),
        ("rna004_ecoli_trna/wt", "rna004_ecoli_trna/reference.fa", "rna002"),
    ],
)
def test_the_option_cannot_overrule_both_metadata_and_signal(cli, data, stem, reference, wrong):
    files = "--reads", data / f"{stem}.pod5", "--bam", data / f"{stem}.bam"
    outcome = cli("align", *files, "--reference", data / reference, "--chemistry", wrong, "-o", "a")
    assert outcome.status == 1 and "both the metadata and the signal" in outcome.err


@pytest.mark.parametrize(("speed", "is_slow"), [(260, True), (360, False)])
def test_a_slow_run_is_told_by_its_signal(tmp_path, caplog, speed, is_slow):
    sample = Sample(tmp_path, chemistry="r10.4.1")
    for number in range(9):
        sample.add(f"r{number}", number, 1300, signal=False)
        sample.add_signal(f"r{number}", 1300 * 4000 // speed)
    assert len(sample.load(chemistry="r10.4.1")) == 9
    assert ("260 bases/s" in caplog.text) == is_slow
    if is_slow:
        with pytest.raises(ModcallError, match="run at 260 bases/s"):
            sample.load()


UUID = "0a1b2c3d-0000-4000-8000-00000000000{}"


def test_read_names_may_have_a_suffix_and_others_are_shown(tmp_path):
    sample = Sample(tmp_path)
    for number in range(3):
        sample.add_signal(UUID.format(number), 2000)
        sample.add(UUID.format(number) + "_Basecall_1D_template", 0, signal=False)
    assert sample.call().run["reads"] == {"total": 3, "called": 3, "skipped": {}}
    sample.sam.write_text(sample.sam.read_text().replace("0a1b2c3d-", "SRR"))
    with pytest.raises(ModcallError, match='say "SRR0000.*; the signal files say "0a1b2c3d'):
        sample.call("renamed")


@pytest.mark.parametrize("kind", ["pod5", "blow5"])
def test_folders_need_no_utf8_name(cli, data, kind):
    folder = Path(os.fsdecode(b"caf\xe9"))
    shutil.copytree(data / "r94_na12878", folder)
    inputs = "--reads", folder / f"na12878.{kind}", "--reference", folder / "ref.fa"
    for name, source in (("--bam", "na12878.bam"), ("--fastq", "na12878.fastq.gz")):
        given = *inputs, name, folder / source, "--force", "-q"
        assert cli("call", *given, "--motif", "CG", "-o", folder / "calls").status == 0
        assert cli("align", *given, "-o", folder / "a.parquet").status == 0
        (folder / "ref.fa.fai").unlink(missing_ok=True)
