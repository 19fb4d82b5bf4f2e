"""Bundled tables, and round trips through the files that modcall writes."""

from dataclasses import replace

import numpy as np
import pytest

from modcall.chemistry.modifications import get_modification
from modcall.chemistry.pores import CHEMISTRIES, get_chemistry
from modcall.errors import ModcallError, UsageError
from modcall.tables.bundled import bundled_measurements, canonical_table
from modcall.tables.measurements import is_modified
from modcall.tables.reading import read_measurements, read_table, stored_table
from modcall.tables.storage import checksum
from modcall.tables.table import Shifts, all_kmers
from modcall.tables.writing import write_table


def random_table(chemistry_name, *names, seed=0):
    chemistry = get_chemistry(chemistry_name)
    modifications = tuple(get_modification(name, chemistry.molecule) for name in names)
    random = np.random.default_rng(seed)
    shifts, start = [], 0
    for width in chemistry.windows if names else ():
        modified = is_modified(all_kmers(4 + len(names), width))
        columns = random.uniform([-5, -0.2, 0.01], [5, 0.5, 3], (len(modified), 3))
        shifts.append(Shifts(start, width, *(columns.T * modified)))
        start += width
    return replace(canonical_table(chemistry), modifications=modifications, shifts=tuple(shifts))


def table_of_rows(path):
    """The table that has exactly the rows of a complete R9.4 5mC file."""
    rows = read_measurements(path)
    rows = rows.select(np.lexsort(rows.kmers.T[::-1]))
    plain, table = rows.select(~is_modified(rows.kmers)), random_table("r9.4", "5mC")
    parents = plain.select(table.parent_index(rows.kmers))
    shifts = Shifts(0, 6, rows.level - parents.level, rows.spread - parents.spread, 0 * rows.level)
    canonical = replace(table.canonical, level=plain.level, spread=plain.spread)
    return replace(table, canonical=canonical, shifts=(shifts,))


def assert_same(found, expected):
    assert (found.chemistry, found.modifications) == (expected.chemistry, expected.modifications)
    assert found.provenance == expected.provenance
    kmers = np.random.default_rng(1).integers(0, expected.letters, (50_000, expected.k), np.uint8)
    ours, theirs = found.lookup(kmers), expected.lookup(kmers)
    for name in ("level", "spread", "uncertainty"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=5e-5)
    np.testing.assert_allclose(found.noise_mean, expected.noise_mean, atol=5e-5)
    np.testing.assert_allclose(found.noise_sd, expected.noise_sd, atol=5e-5)


def comments(path):
    lines = path.read_text().splitlines()
    return dict(line[1:].split("\t") for line in lines if line.startswith("#"))


@pytest.mark.parametrize("chemistry", CHEMISTRIES.values(), ids=CHEMISTRIES)
def test_bundled_table_agrees_with_the_registry(chemistry):
    table = canonical_table(chemistry)
    level = table.canonical.level
    assert level.mean() == pytest.approx(chemistry.level_mean, abs=0.01)
    assert level.std() == pytest.approx(chemistry.level_sd, abs=0.01)
    by_place = [
        [level[column == base].mean() for base in range(4)]
        for column in all_kmers(4, chemistry.k).T
    ]
    assert np.var(by_place, axis=1).argmax() == chemistry.centre
    for column in (table.canonical.spread, table.canonical.uncertainty, table.noise_sd):
        assert np.isfinite(column).all() and (column > 0).all()


def test_bundled_filler_is_marked():
    counts = {
        source.source.split()[-1]: (source.measured & is_modified(source.kmers)).sum()
        for source in bundled_measurements(get_chemistry("r9.4"))[1:]
    }
    assert counts == {"cpg": 2209, "gpc": 2209, "dam": 431, "dcm": 462}


def test_bundled_tables_that_compact_files_build_on_never_change():
    found = [checksum(canonical_table(get_chemistry(name))) for name in ("r10.4.1", "rna004")]
    assert found == ["crc32:2546578d", "crc32:c89f858c"]


@pytest.mark.parametrize(
    "spec",
    [
        "r9.4",
        "r9.4 5mC",
        "r9 BrdU",
        "r9.4 6mA 5mC 5fC",
        "rna002 m6A",
        "r10.4.1",
        "r10.4.1 5mC 5hmC",
        "rna004 m6A",
    ],
)
def test_round_trip(tmp_path, spec):
    table = random_table(*spec.split())
    write_table(table, tmp_path / "a table.model")
    assert_same(read_table(tmp_path / "a table.model"), table)


def test_round_trip_compressed_and_shuffled(tmp_path):
    table = random_table("r9.4", "5mC")
    write_table(table, tmp_path / "t.model.gz")
    assert (tmp_path / "t.model.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert_same(read_table(tmp_path / "t.model.gz"), table)
    write_table(table, tmp_path / "t.model")
    lines = (tmp_path / "t.model").read_text().splitlines()
    (tmp_path / "t.model").write_text("\r\n".join(lines[:20] + lines[:19:-1]))
    assert_same(read_table(tmp_path / "t.model"), table)


def test_users_text_stays_text(tmp_path):
    table = replace(random_table("r9.4", "EdU"), provenance={"train": "a\nb\t#kit é.tsv"})
    write_table(table, tmp_path / "t.model")
    assert (tmp_path / "t.model").read_text().count("#kit") == 1
    assert_same(read_table(tmp_path / "t.model"), table)


def test_long_kmers_keep_only_what_differs_from_the_bundled_table(tmp_path):
    table = random_table("r10.4.1", "5mC")
    level = table.canonical.level.copy()
    level[[0, 777]] += 2
    table = replace(table, canonical=replace(table.canonical, level=level))
    path = tmp_path / "t.model"
    write_table(table, path)
    assert path.stat().st_size < 200_000
    assert read_table(path).canonical.level[777] == pytest.approx(level[777])
    assert_same(read_table(path), table)
    rows = read_measurements(path)
    np.testing.assert_allclose(rows.level[~is_modified(rows.kmers)], level, atol=1e-4)
    path.write_text(path.read_text().replace("crc32:", "crc32:0"))
    with pytest.raises(ModcallError, match="does not have"):
        read_table(path)


@pytest.mark.parametrize(
    ("spec", "kit", "alphabet"),
    [
        ("r9.4 5hmC", "r9.4_450bps", "cpg"),
        ("r9 5mC", "r9.4_450bps", "cpg"),
        ("r9.4 6mA", "r9.4_450bps", "dam"),
        ("r9.4", "r9.4_450bps", "nucleotide"),
        ("rna002", "r9.4_70bps", "u_to_t_rna"),
    ],
)
def test_nanopolish_layout(tmp_path, spec, kit, alphabet):
    table = random_table(*spec.split())
    write_table(table, tmp_path / "t.model", "nanopolish")
    expected = {"kit": kit, "alphabet": alphabet, "strand": "template", "k": str(table.k)}
    assert expected.items() <= comments(tmp_path / "t.model").items()
    lines = (tmp_path / "t.model").read_bytes().decode().split("\n")
    names, *rows, end = [line for line in lines if not line.startswith("#")]
    assert (names, end) == ("kmer\tlevel_mean\tlevel_stdv\tsd_mean\tsd_stdv\tweight", "")
    kmers = [row.split("\t")[0] for row in rows]
    assert kmers == sorted(set(kmers)) and len(kmers) == table.letters**table.k
    assert set("".join(kmers)) <= set("ACGMT")
    weight = (table.canonical.spread[0] / table.canonical.uncertainty[0]) ** 2
    assert float(rows[0].split("\t")[5]) == pytest.approx(weight, 1e-4)


@pytest.mark.parametrize(
    ("spec", "first_line"),
    [("r9.4 5mC", "3 5 ACEGT 6"), ("r9.4 5hmC 5mC", "3 6 ACEGOT 6"), ("rna002 m6A", "3 5 ACFGT 5")],
)
def test_signalalign_round_trip(tmp_path, spec, first_line):
    table = random_table(*spec.split())
    write_table(table, tmp_path / "t.model", "signalalign")
    lines = (tmp_path / "t.model").read_text().splitlines()
    assert (lines[0].split(), len(lines[1].split()), len(lines)) == (first_line.split(), 10, 3)
    found = read_measurements(tmp_path / "t.model", table.chemistry, table.modifications)
    assert found.modifications == table.modifications
    np.testing.assert_allclose(found.level, table.lookup(found.kmers).level, atol=1e-4)
    assert stored_table(tmp_path / "t.model") is None


@pytest.mark.parametrize(
    ("spec", "warning"),
    [("r9.4 5mC", None), ("r9 5mC", "another pore"), ("r9.4 BrdU", "cannot call BrdU")],
)
def test_export_says_what_the_peers_would_get_wrong(tmp_path, caplog, spec, warning):
    write_table(random_table(*spec.split()), tmp_path / "t.model", "nanopolish")
    assert warning in caplog.text if warning else not caplog.text


def test_signalalign_rna_runs_three_to_five_and_noise_varies(tmp_path):
    table = replace(random_table("rna002"), noise_mean=np.ones(1024))
    write_table(table, tmp_path / "t.model", "signalalign")
    rows = np.array((tmp_path / "t.model").read_text().splitlines()[2].split(), float).reshape(
        -1, 5
    )
    assert rows[1, 0] == pytest.approx(table.canonical.level[256])  # AAAAC there is CAAAA here
    assert rows[:, 2].std() > 0.1


def test_signalalign_export_equals_its_own_conversion(tmp_path, data):
    table = table_of_rows(data / "tables/nanopolish_r9.4_cpg.model")
    write_table(table, tmp_path / "t", "signalalign")
    ours = (tmp_path / "t").read_text().split()
    theirs = (data / "signalalign_example/r9.4_cpg.model").read_text().split()
    assert ours[:4] == theirs[:4]
    np.testing.assert_allclose(np.array(ours[4:], float), np.array(theirs[4:], float), rtol=1e-4)


@pytest.mark.parametrize(
    ("spec", "format", "reason"),
    [
        ("r9.4 5mC 5hmC", "nanopolish", "only the letter M"),
        ("r10.4.1 5mC", "signalalign", "up to 6 bases"),
    ],
)
def test_export_that_could_not_be_loaded_is_refused(tmp_path, spec, format, reason):
    with pytest.raises(UsageError, match=reason):
        write_table(random_table(*spec.split()), tmp_path / "t.model", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.index("TTTTTA")], "lacks 4 row"),
        (lambda text: text.replace("#modcall_table\t1", "#modcall_table\t3"), "upgrade"),
        (lambda text: text.replace('"parent": "C"', '"parent": 7'), "damaged"),
        (lambda text: text.replace("[[0, 6]]", "[[0, 7]]"), "damaged"),
        (lambda text: text.replace("[[0, 6]]", "[[0, 3], [3, 3]]"), "edited"),
        (lambda text: text.replace("#modcall_table", "#"), "not written by modcall"),
    ],
)
def test_damaged_table_is_refused(tmp_path, damage, message):
    path = tmp_path / "t.model"
    write_table(random_table("r9.4", "5mC"), path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ModcallError, match=message):
        read_table(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", [None, "signalalign"])
def test_fuzzed_files_load_or_get_a_named_error(tmp_path, format):
    path = tmp_path / "t.model"
    write_table(random_table("rna002", "m6A"), path, format)
    original = path.read_bytes()
    random = np.random.default_rng(0)
    scraps = [
        b"",
        b"\n",
        b"\t",
        b",",
        b'"',
        b"#",
        b"-",
        b"0",
        b"e99",
        b"nan",
        b"Z",
        b"[",
        b"\0",
        b"\xff",
        "é".encode(),
    ]
    refused = 0
    for _ in range(150):
        text = original
        for _ in range(random.integers(1, 4)):
            at = random.integers(random.choice([30, 700, len(text)]))
            text = (
                text[:at]
                + scraps[random.integers(len(scraps))]
                + text[at + random.choice([0, 1, 9]) :]
            )
        path.write_bytes(text)
        for read in (read_table, read_measurements):
            try:
                assert read(path).chemistry.name == "rna002"
            except ModcallError as error:
                assert str(path) in str(error)
                refused += 1
    assert refused > 100
