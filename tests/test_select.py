import gzip
from collections import Counter

import numpy as np
import pysam
import pytest

from modcall import columns
from modcall.chemistry.bases import decode
from modcall.formats import sorting
from modcall.selection import sites as site_selection
from modcall.selection.reads import SiteKmers, cover

LENGTH = 60_000
GENOME = decode(np.random.default_rng(0).integers(0, 4, LENGTH).astype(np.uint8))
CYTOSINES = [(at, "+-"[base == "G"]) for at, base in enumerate(GENOME) if base in "CG"]
ISLAND = range(10_000, 10_400)


def bedmethyl(path, state, contig="chr1", shift=0):
    """`state` gives a position's coverage and percentage."""
    rows = (
        [contig, at + shift, at + shift + 1, ".", 0, strand, at, at + 1, "0,0,0", *state(at)]
        for at, strand in CYTOSINES
    )
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def usual(at):
    return 20, 95 if at in ISLAND else 1


def read_bed(path):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return [(int(row[1]), row[5], row[3]) for row in rows]


@pytest.fixture
def reference(tmp_path):
    (tmp_path / "ref.fa").write_text(f">chr1\n{GENOME}\n")
    return tmp_path / "ref.fa"


@pytest.fixture
def select(cli, tmp_path):
    def select(*paths, options=()):
        arguments = [word for path in paths for word in ("--bisulfite", path)]
        outcome = cli("select-sites", *arguments, "-o", "sites.bed", "--force", *options)
        assert outcome.status == 0, outcome.err
        return read_bed(tmp_path / "sites.bed")

    return select


def test_a_site_must_be_confident_in_every_replicate(select, tmp_path):
    def second(at):
        doubtful = {100: (9, 100), 101: (20, 94), 102: (20, 0)}
        return (20, 2) if at > 30_000 else doubtful.get(at // 100, usual(at))

    sites = select(bedmethyl(tmp_path / "1.bed", usual), bedmethyl(tmp_path / "2.bed", second))
    modified = [(at, strand) for at, strand, label in sites if label == "m"]
    assert modified == [site for site in CYTOSINES if 10_300 <= site[0] < 10_400]
    canonical = [at for at, _, label in sites if label == "C"]
    assert len(canonical) > 400
    assert all(at <= 30_000 and at not in ISLAND for at in canonical)


@pytest.mark.parametrize("window", [site_selection.WINDOW, 2001])
def test_canonical_sites_are_spaced_like_a_poisson_process(select, tmp_path, monkeypatch, window):
    monkeypatch.setattr(site_selection, "WINDOW", window)
    replicate = bedmethyl(tmp_path / "1.bed", usual)
    sites = select(replicate)
    positions = np.array([at for at, _, _ in sites])
    gaps, modified = np.diff(positions), np.array([label == "m" for _, _, label in sites])
    assert gaps[~(modified[1:] & modified[:-1])].min() >= 12
    free = gaps[positions[1:] > 11_000]
    assert free.mean() == pytest.approx(50, abs=4)
    assert free.std() == pytest.approx(38, abs=5)
    assert select(replicate) == sites != select(replicate, options=["--seed", 1])


def test_formats_order_and_splitting_do_not_matter(select, cli, tmp_path, reference):
    expected = select(bedmethyl(tmp_path / "1.bed", usual))
    rows = [
        f"chr1\t{at + 1}\t{at + 1}\t0\t{usual(at)[1]}\t{100 - usual(at)[1]}\n"
        for at, _ in CYTOSINES
    ]
    (tmp_path / "a.cov").write_text("".join(rows[::2][::-1] + rows[:50]))
    (tmp_path / "b.cov").write_text("".join(rows[1::2]))
    assert select("x=a.cov", "x=b.cov", "1.bed", options=["--reference", reference]) == expected
    assert "add --reference" in cli("select-sites", "--bisulfite", "a.cov").err


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"contig": "1"}, 'says "1"; the second says "chr1"'),
        ({"contig": "1"}, {"contig": "1"}, 'the reference says "chr1"'),
        ({"shift": 1}, {"shift": 1}, "1-based"),
        ({}, {"state": lambda at: (20, 50)}, "no site is confident"),
    ],
)
def test_replicates_that_do_not_fit_leave_no_output(
    cli, tmp_path, reference, first, second, message
):
    for name, options in (("1.bed", first), ("2.bed", second)):
        bedmethyl(tmp_path / name, **{"state": usual, **options})
    outcome = cli(
        "select-sites", "--bisulfite", "1.bed", "--bisulfite", "2.bed", "--reference", reference
    )
    assert outcome.status == 1
    assert message in outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.bed", "2.bed", "ref.fa"]


def kmer_depths(reads, sites):
    depths = Counter()
    for start, end, strand in reads:
        for at, _, label in (
            site for site in sites if start <= site[0] < end and site[1] == strand
        ):
            context = GENOME[at - 5 : at + 6]
            if strand == "-":
                context = context[::-1].translate(str.maketrans("ACGT", "TGCA"))
            marked = context[:5] + label + context[6:]
            depths.update(marked[step : step + 6] for step in range(6))
    return depths


def test_selected_reads_reach_the_depth_and_the_report_counts_them(
    cli, select, tmp_path, reference
):
    sites = select(bedmethyl(tmp_path / "1.bed", usual))
    random = np.random.default_rng(1)
    starts = random.integers(100, 15_000, 400).tolist()
    reads = {f"r{n}": (start, start + 2000, "+-"[n % 2]) for n, start in enumerate(starts)}
    records = [
        f"{name}\t{16 * (strand == '-')}\tchr1\t{start + 1}\t60\t2000M\t*\t0\t0\t*\t*\n"
        for name, (start, _, strand) in reads.items()
    ]
    poor = "poor\t0\tchr1\t40000\t0\t2000M\t*\t0\t0\t*\t*\n"
    (tmp_path / "reads.sam").write_text(f"@SQ\tSN:chr1\tLN:{LENGTH}\n{''.join(records)}{poor}")
    inputs = "--bam", "reads.sam", "--sites", "sites.bed", "--reference", reference
    outcome = cli("select-reads", *inputs, "--depth", 3)
    chosen = (tmp_path / "selected-reads.txt").read_text().split()
    available = kmer_depths(reads.values(), sites)
    reached = kmer_depths([reads[name] for name in chosen], sites)
    assert all(reached[kmer] >= min(depth, 3) for kmer, depth in available.items())
    assert len(set(chosen)) == len(chosen) < 80
    modified = [depth for kmer, depth in reached.items() if "m" in kmer]
    assert f"5mC 6-mers: {len(modified):,} covered" in outcome.out
    assert f"(6,144 possible), mean depth {np.mean(modified):.2f}" in outcome.out
    assert f"C 6-mers: {len(reached) - len(modified):,} covered" in outcome.out
    assert "3,367 possible" in outcome.out
    assert "spans a site" in cli("select-reads", *inputs, "--min-mapq", 61).err


def test_the_rarest_kmer_goes_first_and_spares_other_reads():
    kmers = SiteKmers(1, np.array([0, 1, 2, 3]), np.zeros(4, bool))
    first, stop = np.array([0, 0, 0, 2]), np.array([2, 2, 3, 4])
    chosen, reached = cover(kmers, first, stop, depth=1, seed=0)
    assert chosen[0] == 3
    assert len(chosen) == 2
    assert reached[:4].min() == 1


def test_many_contigs_in_small_chunks(select, tmp_path, monkeypatch):
    size = 150
    starts = range(0, LENGTH, size)
    (tmp_path / "ref.fa").write_text(
        "".join(f">c{at}\n{GENOME[at : at + size]}\n" for at in starts)
    )
    rows = [
        f"c{at - at % size} {at % size + 1} {at % size + 1} 0 {usual(at)[1]} {100 - usual(at)[1]}\n"
        for at, _ in CYTOSINES
    ]
    (tmp_path / "1.cov").write_text("".join(np.random.default_rng(0).permutation(rows)))
    select("1.cov", "1.cov", options=["--reference", "ref.fa"])
    text = (tmp_path / "sites.bed").read_text()
    fields = [line.split() for line in text.splitlines()]
    sites = [(int(row[0][1:]) + int(row[1]), row[5]) for row in fields]
    assert sites == sorted(sites) and set(sites) <= set(CYTOSINES)
    modified = [site for site, row in zip(sites, fields, strict=True) if row[3] == "m"]
    assert modified == [site for site in CYTOSINES if site[0] in ISLAND]
    assert len(sites) - len(modified) == pytest.approx(LENGTH / 50, rel=0.15)
    monkeypatch.setattr(sorting, "CHUNK_ROWS", 20_000)
    select("1.cov", "1.cov", options=["--reference", "ref.fa"])
    assert (tmp_path / "sites.bed").read_text() == text


@pytest.mark.parametrize("batch", [60, 10**6])
def test_a_folder_of_calls_gives_its_fractions(select, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(columns, "BATCH_CHARACTERS", batch)
    rows = ["contig position strand mod reads fraction low high status"]
    sites = [(20, 1, 0), (20, 0, 1), (20, "nan", "nan"), (3, 1, 0), (20, 0, 0), (20, 0.96, 0)]
    for number, (reads, *fractions) in enumerate(sites, 1):
        both = zip(("5mC", "5hmC"), fractions, strict=True)
        rows += [f"chr1 {100 * number} - {mod} {reads} {share} 0 1 x" for mod, share in both]
    (folder := tmp_path / "calls").mkdir()
    (folder / "sites.tsv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    found = select(folder, options=["--mean-gap", 1, "--min-gap", 1])
    assert found == [(100, "-", "m"), (500, "-", "C"), (600, "-", "m")]


def test_reads_are_selected_from_every_file(cli, example, tmp_path):
    (tmp_path / "parts").mkdir()
    with pysam.AlignmentFile(str(example / "reads.bam")) as bam:
        for number, record in enumerate(bam):
            with pysam.AlignmentFile(f"parts/{number}.bam", "wb", template=bam) as part:
                part.write(record)
    (tmp_path / "parts/0.bam").rename("first.bam")
    sites = (line.split() for line in (example / "sites.bed").read_text().splitlines())
    rows = (f"{row[0]} {row[1]} {row[2]} C 0 {row[5]}\n" for row in sites)
    (tmp_path / "truth.bed").write_text("".join(rows))
    command = "select-reads", "--sites", "truth.bed", "--reference", example / "reference.fa"
    assert cli(*command, "--bam", example / "reads.bam", "-o", "one").status == 0
    outcome = cli(*command, "--bam", "first.bam", "--bam", "parts", "-o", "many")
    assert f"of the {number + 1} reads" in outcome.out
    assert (tmp_path / "many").read_text() == (tmp_path / "one").read_text()
