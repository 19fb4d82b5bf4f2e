"""The Snakemake workflow, run as `make evaluate` runs it."""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from modcall.errors import ModcallError

pytest.importorskip("snakemake")
yaml = pytest.importorskip("yaml")

WORKFLOW = Path(__file__).resolve().parents[1] / "workflow"
ENVIRONMENT = {**os.environ, "no_proxy": "127.0.0.1"}
MARKUP = "<script>document.title = \"run\"</script> $x^$ {a} & 'b'"


def snakemake(folder, *arguments, **config):
    settings = [f"{key}={value}" for key, value in config.items()]
    command = ["--snakefile", WORKFLOW / "Snakefile", *arguments, "--config", *settings]
    return subprocess.run(
        [sys.executable, "-m", "snakemake", *command],
        cwd=folder,
        env=ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def built_in(name):
    return yaml.safe_load((WORKFLOW / "datasets" / f"{name}.yaml").read_text())


class Files(BaseHTTPRequestHandler):
    """Serves `server.files` with ranges. A path in `server.flaky` breaks off once."""

    def do_GET(self):
        content = self.server.files.get(self.path)
        if content is None:
            self.send_error(404)
            return
        version = f'"{hash(content)}"'
        resumes = self.headers["Range"] and self.headers.get("If-Range", version) == version
        start = int(re.search(r"\d+", self.headers["Range"])[0]) if resumes else 0
        self.server.requests.append((self.path, start))
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", version)
        self.end_headers()
        breaks = self.path in self.server.flaky
        self.server.flaky.discard(self.path)
        self.wfile.write(content[start : len(content) // 2 if breaks else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.flaky, server.requests = {}, set(), []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def download(address, path):
    command = [sys.executable, WORKFLOW / "scripts/download.py", address, path]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)


def test_a_download_starts_again_if_the_file_has_changed(server, tmp_path):
    server.files["/file"] = b"new content"
    (tmp_path / "file.partial").write_text("old con")
    (tmp_path / "file.partial-version").write_text('"old"')
    assert download(f"{server.address}/file", tmp_path / "file").returncode == 0
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "new content"}


def test_a_missing_address_is_named(server, tmp_path):
    outcome = download(f"{server.address}/absent", tmp_path / "file")
    assert outcome.returncode == 1
    assert "/absent: HTTP Error 404" in outcome.stderr
    assert not (tmp_path / "file").exists()


def archive(folder, name, files):
    with tarfile.open(folder / "archive.tar", "w") as tar:
        for path in files:
            tar.add(path, f"Notts/{name}_Multi/{path.name}")
    return (folder / "archive.tar").read_bytes()


def miniature(simulated, dataset, folder):
    """The simulated run under the paths of the paper's files. Both runs get the same reads."""
    genome = "".join((simulated / "reference.fa").read_text().splitlines()[1:]).upper()
    truth = [line.split("\t") for line in (simulated / "truth.bed").read_text().splitlines()]
    contig = truth[0][0]
    cpgs = {int(row[1]): 100 * (row[3] != "C") for row in truth}
    others = [at for at, base in enumerate(genome) if base in "CG" and at not in cpgs]
    contexts = [cpgs, dict.fromkeys(others[::3], 0), dict.fromkeys(others[1::3], 0)]
    files = {dataset["reference"]: (simulated / "reference.fa").read_bytes()}
    for replicate in dataset["bisulfite"]:
        for address, levels in zip(replicate, contexts, strict=True):
            rows = (
                [
                    contig,
                    at,
                    at + 1,
                    ".",
                    30,
                    "+-"[genome[at] == "G"],
                    at,
                    at + 1,
                    "0,0,0",
                    30,
                    level,
                ]
                for at, level in levels.items()
            )
            text = "".join("\t".join(map(str, row)) + "\n" for row in rows)
            files[address] = gzip.compress(text.encode())
    for name, sample in dataset["samples"].items():
        files[sample["reads"]] = archive(folder, name, (simulated / "fast5").iterdir())
        files[sample["fastq"]] = archive(folder, name, [simulated / "reads.fastq.gz"])
    return {urlsplit(address).path: content for address, content in files.items()}


def test_the_papers_evaluation_on_a_miniature(cli, server, tmp_path):
    assert cli("simulate", "--pattern", "sites", "-n", 30, "-o", "simulated").status == 0
    dataset = {**built_in("na12878"), "imputed": [5], "repeats": 1, "depth": 1}
    server.files = miniature(tmp_path / "simulated", dataset, tmp_path)
    dataset["title"] = dataset["panels"][0]["title"] = MARKUP
    text, addresses = re.subn(r"https?://[^/]+", server.address, yaml.safe_dump(dataset))
    assert addresses == len(server.files) == 11
    folder = tmp_path / "with spaces"
    (folder / "downloads").mkdir(parents=True)
    (folder / "na12878.yaml").write_text(text)
    present, *_, interrupted = server.files
    (folder / "downloads" / Path(present).name).write_bytes(server.files[present])
    server.flaky.add(interrupted)

    run = snakemake(folder, dataset="na12878.yaml")

    assert run.returncode == 0, run.stdout
    assert "170 GB" in run.stdout
    assert present not in dict(server.requests)
    assert [start > 0 for path, start in server.requests if path == interrupted] == [False, True]
    results = folder / "results"
    rows = json.loads((results / "na12878/scores/1.json").read_text())["rows"]
    assert [row["label"] for row in rows] == ["measured", "de novo", "5% measured", "learned"]
    assert len({row["read_sites"] for row in rows}) == 1
    assert rows[0]["auc"] > 0.9
    assert rows[0]["auc"] > rows[1]["auc"]
    assert (
        rows[0]["reads"] <= len((results / "na12878/FAF01169/reads.txt").read_text().split()) < 30
    )
    false, true = rows[0]["roc"]
    assert np.trapezoid(true, false) == pytest.approx(rows[0]["auc"], abs=0.005)
    settings = json.loads((results / "na12878/FAF01169/calls/learned-0/run.json").read_text())
    assert (settings["settings"]["prior"], settings["learning"]) == ("flat", None)
    page = (results / "report.html").read_text()
    assert page.index(f"{rows[0]['auc']:.3f}") < page.index("<h2")
    assert f"{rows[0]['balanced_accuracy']:.3f}" in page
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!#|data:)', page)
    assert_shown_as_text(results / "report.html", tmp_path)


def assert_shown_as_text(page, scratch):
    if not (browser := shutil.which("chromium")):
        return
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={scratch / 'browser'}",
    ]
    shown = subprocess.check_output([browser, *flags, "--dump-dom", page.as_uri()], text=True)
    assert "<title>modcall evaluation</title>" in shown
    assert "<h2>&lt;script&gt;" in shown


def test_reads_with_nothing_to_learn_give_a_note_and_no_learned_row(cli, tmp_path):
    assert cli("simulate", "--share", 0, "-n", 20, "-o", "plain").status == 0
    dataset = {**built_in("example"), "root": "plain", "imputed": []}
    (tmp_path / "control.yaml").write_text(yaml.safe_dump(dataset))
    run = snakemake(tmp_path, dataset="control.yaml")
    assert run.returncode == 0, run.stdout
    rows = json.loads((tmp_path / "results/control/scores/0.json").read_text())["rows"]
    assert [row["label"] for row in rows] == ["measured", "de novo"]
    page = (tmp_path / "results/report.html").read_text()
    assert "There is no learned table" in page
    assert "too little evidence to learn a table from" in page
    assert tmp_path.name not in page


@pytest.mark.parametrize("hold_out", ["positions", "contigs", "reads"])
def test_a_learned_table_is_scored_only_where_it_was_not_learned(
    example, tmp_path, monkeypatch, hold_out
):
    """Each fold's calls are right exactly where its table was learned, so none may count."""
    monkeypatch.syspath_prepend(WORKFLOW / "scripts")
    from folds import write_fold
    from score import score

    reference, fasta = tmp_path / "two.fa", (example / "reference.fa").read_text()
    reference.write_text(fasta + fasta.replace(">simulated", ">copy"))
    header, *lines = (example / "truth.tsv").read_text().splitlines()
    lines += [f"copy-{line}".replace("\tsimulated", "\tcopy") for line in lines]
    (tmp_path / "truth.tsv").write_text("\n".join([header, *lines]))
    rows = [line.split("\t") for line in lines]

    def write_calls(name, is_right):
        lines = ("\t".join([*row[:4], str(int((row[4] != "C") == is_right(row)))]) for row in rows)
        (tmp_path / name).write_text("\n".join([header.replace("label", "probability"), *lines]))
        return tmp_path / name

    calls, everywhere = [], write_calls("all.tsv", lambda row: True)
    bed, read_list = tmp_path / "fold.bed", tmp_path / "fold.txt"
    for fold in (0, 1):
        write_fold(reference, hold_out, fold, bed, read_list, [everywhere], "CG:0")
        sites = {tuple(line.split()[:2]) for line in bed.read_text().splitlines()}
        reads = set(read_list.read_text().split())
        seen = {tuple(row) for row in rows if row[0] in reads and (row[1], row[2]) in sites}
        assert len(seen) > len(rows) / 4
        calls.append(str(write_calls(f"{fold}.tsv", lambda row, seen=seen: tuple(row) in seen)))
    plan = {
        "call_sets": [{"label": "learned", "kind": "learned", "calls": [calls]}],
        "truth": [[str(tmp_path / "truth.tsv")]],
        "reference": str(reference),
        "mod": "5mC",
        **{"isolated": None, "threshold": 0.7, "hold_out": hold_out, "about": {}},
    }
    score(json.dumps(plan), tmp_path / "score.json")
    (learned,) = json.loads((tmp_path / "score.json").read_text())["rows"]
    assert (learned["read_sites"], learned["accuracy"]) == (len(rows), 0)


def test_default_calls_learn_once_and_equal_one_run(cli, data, tmp_path):
    dataset = {**built_in("r10_human_controls"), "parts": 2}
    (tmp_path / "split.yaml").write_text(yaml.safe_dump(dataset))
    merged = tmp_path / "results/split/mod/merged/default"
    run = snakemake(tmp_path, merged.relative_to(tmp_path), dataset="split.yaml")
    assert run.returncode == 0, run.stdout
    assert run.stdout.count("Learning 5mC") == 1
    assert json.loads((merged / "run.json").read_text())["learning"] is None

    reads = data / "r10_human_controls"
    inputs = "--reads", reads / "mod.pod5", "--bam", reads / "mod.bam"
    assert cli("call", *inputs, "--motif", "CG", "-t", 1, "-o", "whole").status == 0
    assert (tmp_path / "whole/learned.model").exists()
    assert_same_calls(merged, tmp_path / "whole")


def assert_same_calls(*folders):
    for name, read in (("calls.tsv.gz", gzip.decompress), ("sites.bed", bytes)):
        ours, whole = (read((folder / name).read_bytes()) for folder in folders)
        assert ours == whole


KILL_ONCE = """
echo "$*" >> commands.log
case "$*" in *parts/measured/1)
    [ -e killed ] || {{ touch killed; exec timeout -s KILL 0.3 {modcall} "$@"; }}
esac
exec {modcall} "$@"
"""


def test_a_killed_part_is_redone_alone_and_the_merge_equals_one_run(example, tmp_path):
    dataset = {**built_in("example"), "root": str(example)}
    (tmp_path / "split.yaml").write_text(yaml.safe_dump({**dataset, "parts": 3}))
    wrapper = KILL_ONCE.format(modcall=shlex.join([sys.executable, "-m", "modcall"]))
    (tmp_path / "modcall.sh").write_text(wrapper)
    merged, single = (f"results/split/simulated/{way}/measured" for way in ("merged", "calls"))
    config = {"dataset": "split.yaml", "modcall": "sh modcall.sh"}

    assert snakemake(tmp_path, merged, single, **config).returncode == 1
    assert not (tmp_path / merged).exists()
    (tmp_path / "commands.log").unlink()
    second = snakemake(tmp_path, merged, single, **config)

    assert second.returncode == 0, second.stdout
    outputs = [line.split()[-1] for line in (tmp_path / "commands.log").read_text().splitlines()]
    assert outputs == ["results/split/simulated/parts/measured/1", merged]
    assert_same_calls(tmp_path / merged, tmp_path / single)


@pytest.fixture
def choose_datasets(monkeypatch):
    monkeypatch.syspath_prepend(WORKFLOW / "scripts")
    from datasets import choose_datasets

    return choose_datasets


def test_real_sets_join_the_default_only_when_they_are_there(
    choose_datasets, data, monkeypatch, tmp_path
):
    assert len(choose_datasets("")) == 7
    ignore = shutil.ignore_patterns("peers")
    name = "r10_human_controls"
    shutil.copytree(data / name, tmp_path / name, ignore=ignore, copy_function=os.symlink)
    monkeypatch.setenv("MODCALL_DATA", str(tmp_path))
    datasets = choose_datasets("")
    assert list(datasets) == ["r10_human_controls", "example"]
    assert datasets["r10_human_controls"].panels[0].peers == []
    monkeypatch.delenv("MODCALL_DATA")
    assert list(choose_datasets("")) == ["example"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"motiv": "CG"}, "unknown key `motiv`"),
        ({"reference": "absent.fa"}, "absent.fa does not exist"),
        ({"root": "$NOT_SET/x"}, "set the environment variable"),
        ({"parts": 0}, "`parts` must be a count"),
        ({"learn_from": "other"}, "must name a sample"),
        ({"control": "simulated"}, "set `hold_out` to contigs or reads"),
        ({"panels": [{"title": "x", "samples": "simulated", "against": "y"}]}, "no calls by y"),
        ({"samples": {"simulated": {"bam": "reads.bam"}}}, "needs `reads`"),
    ],
)
def test_a_faulty_description_is_named(choose_datasets, example, tmp_path, change, message):
    path = tmp_path / "mine.yaml"
    path.write_text(yaml.safe_dump({**built_in("example"), "root": str(example), **change}))
    with pytest.raises(ModcallError, match=f"mine.yaml: .*{message}"):
        choose_datasets(str(path))
