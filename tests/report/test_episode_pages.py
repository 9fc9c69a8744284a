"""Which episodes get a page, and what becomes of their files. test_pages.py opens them in a browser."""

import base64
import gzip
import json
import shutil
from pathlib import Path

import pytest
from studies import errands, study

from context_trials.harness.report import episode_pages
from context_trials.harness.report.report import Options, Report, write_report


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return study(tmp_path_factory.mktemp("episodes") / "run", ["full", "sliding"])


def units(*sources, max_bytes=episode_pages.MAX_BYTES):
    files = episode_pages.episode_files(Report(Options(tuple(map(str, sources)))).groups, max_bytes)
    packed = (data.split(b'"')[3] for name, data in files.items() if name.endswith(".js"))
    return [json.loads(gzip.decompress(base64.b64decode(data))) for data in packed]


def titles(found):
    return [episode["heading"][0] for unit in found for episode in unit["episodes"]]


def test_past_the_limit_the_tasks_where_arms_disagree_get_the_pages(run, monkeypatch):
    assert len(units(run)) == 3
    assert units(run, max_bytes=100) == []
    monkeypatch.setattr(episode_pages, "MAX_EPISODES", 3)
    assert titles(units(run)) == ["t1 under full, trial 0", "t1 under sliding, trial 0"]


def test_arms_from_two_runs_share_a_page():
    (unit,) = units(study("a", ["full"], errands(1)), study("b", ["prune"], errands(1)))
    assert [found["arms"] for found in unit["divergences"]] == [["full", "prune"]]


def test_a_very_long_text_is_shortened_and_the_page_says_so(run, monkeypatch):
    assert not any(unit["shortened"] for unit in units(run))
    monkeypatch.setattr(episode_pages, "MAX_CHARS", 500)
    assert all(unit["shortened"] and max(map(len, unit["texts"])) <= 500 for unit in units(run))


def test_a_lost_journal_costs_only_its_own_page_whose_old_file_is_removed(run, monkeypatch):
    monkeypatch.setattr(Report, "charts", {})
    monkeypatch.setattr(Report, "sections", [])
    shutil.copytree(run, "run", dirs_exist_ok=True)
    write_report(Report(Options(("run",))), Path("out"))
    Path("out/episodes/mine.js").write_text("kept")
    next(Path("run/journals").iterdir()).unlink()
    write_report(Report(Options(("run",))), Path("out"))
    assert len(list(Path("out/episodes").iterdir())) == 3 and Path("out/episodes/mine.js").exists()
