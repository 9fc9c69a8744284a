import gc
import os
import shutil
from pathlib import Path

import pytest
from fake_server import FakeServer

from context_trials.harness.cli.main import main

BLANK_IMAGE = b'\x89PNG <svg width="1pt"/>'  # as much of each as is read


def pytest_configure():
    gc.set_threshold(50_000)  # at Python's usual rate, looking for garbage takes a tenth of the time


def pytest_collection_finish():
    gc.freeze()  # the modules stay to the end


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if not shutil.which(program):
                pytest.skip(f"needs {program}, which is not installed")


@pytest.fixture(autouse=True)
def no_keys_and_no_stray_files(monkeypatch, tmp_path):
    for name in [
        name for name in os.environ if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONTEXT_TRIALS_STATE", f"{tmp_path}-state")


@pytest.fixture(autouse=True)
def blank_images(request, monkeypatch):
    """Saving figures is most of a small report's time, so only the tests of reports and replays do it."""
    if request.path.parent.name not in ("report", "replay"):
        monkeypatch.setattr(
            "context_trials.harness.report.drawing.images",
            lambda figure, kinds=("png", "svg", "pdf"): dict.fromkeys(kinds, BLANK_IMAGE),
        )


@pytest.fixture(scope="module")
def module_cache(tmp_path_factory):
    """A cache of its own, which the tests of one file share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTEXT_TRIALS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def server():
    with FakeServer() as running:
        yield running


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, output and error output."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("CONTEXT_TRIALS_TEST_DATA")):
        pytest.skip("CONTEXT_TRIALS_TEST_DATA does not name the folder of public test data")
    return Path(folder)
