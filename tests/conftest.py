import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from modkit_rules import folder_problems

from modcall.cli import main
from modcall.pipeline import stage


@pytest.fixture(scope="session", autouse=True)
def check_every_call_folder():
    """Hold each folder of results that a test makes to modkit's rules, as soon as it appears.

    Checking any later would find the files that tests damage on purpose.
    """
    publish = stage._publish

    def publish_and_check(finished, names):
        publish(finished, names)
        problems = folder_problems(finished.output)
        assert not problems, f"modkit would refuse {finished.output}: {problems[:5]}"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "_publish", publish_and_check)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real data; tests that use it skip without it."""
    if not os.environ.get("MODCALL_DATA"):
        pytest.skip("MODCALL_DATA is not set")
    folder = Path(os.environ["MODCALL_DATA"]).resolve()
    if not (folder / "containers").is_dir():
        pytest.skip("MODCALL_DATA has only some of the real data")
    return folder


@pytest.fixture(scope="session")
def example():
    return Path(__file__).resolve().parents[1] / "example_data"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, inside a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
