"""One suite, in each format and as people save it."""

import json
import socket
from pathlib import Path

import pandas as pd
import pytest
import yaml
from fake_server import Say
from scripted import table

from context_trials import BadInput
from context_trials.harness.core.matching import mentions
from context_trials.tasks.file import TaskFile
from context_trials.tasks.hub import HubDataset

PORTS = {
    "id": "ports",
    "files": {"a.cfg": "port = 4711\n"},
    "tools": ["read_file", "bash"],
    "steps": [
        {"prompt": "What port does a.cfg set?", "expect": "4711"},
        {"prompt": "Change it to 80.", "check": "grep -qx 'port = 80' a.cfg"},
    ],
}
FLAT = [
    {"id": "a", "prompt": "Say 1.10, café.", "expect": "1.10"},
    {"id": "b", "prompt": "No?", "expect": "no"},
]
BOMB = "k0: &k0 {a: b}\n" + "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(60))


def load(name, text=None):
    if text is not None:
        Path(name).write_bytes(text.encode())
    return TaskFile(path=Path(name)).select(None)


@pytest.mark.parametrize("suffix", ["json", "yaml", "csv", "parquet"])
def test_every_format_gives_the_same_tasks(suffix):
    rows = [PORTS, {"id": "b", "files": {"b": "x"}, "tools": [], "steps": [{"prompt": "Hi."}]}]
    cells = pd.DataFrame(
        [{k: v if isinstance(v, str) else json.dumps(v) for k, v in r.items()} for r in rows]
    )
    {
        "json": lambda path: path.write_text(json.dumps(rows, indent=2)),
        "yaml": lambda path: path.write_text(yaml.safe_dump(rows)),
        "csv": lambda path: cells.to_csv(path, index=False),
        "parquet": pd.DataFrame(rows).to_parquet,
    }[suffix](Path(f"t.{suffix}"))
    assert load(f"t.{suffix}") == load("t.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'id,prompt,expect\na,"Say 1.10, café.",1.10\nb,No?,no\n'),
        ("t.CSV", "\ufeffID; Prompt; Expect\r\na;Say 1.10, café.;1.10\r\n;;\r\n\r\nb;No?;no"),
        ("t.tsv", "My tasks\n\nid\tprompt\texpect\na\tSay 1.10, café.\t1.10\nb\tNo?\tno\n"),
        (
            "t.yml",
            "tasks:\n- {id: a, prompt: 'Say 1.10, café.', expect: 1.10}\n"
            "- {id: b, prompt: 'No?', expect: no}",
        ),
        ("t.jsonl", '{"id":"a","prompt":"Say 1.10, café.","expect":1.10}\r\n\r\n' + json.dumps(FLAT[1])),
    ],
)
def test_a_file_as_people_save_it_gives_what_a_clean_one_does(name, text):
    assert load(name, text) == load("clean.json", json.dumps(FLAT))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("t.csv", 'prompt,expect\n"two\nlines",x\nSay a, b,c\n', "t.csv, line 4: more cells than columns"),
        ("t.csv", "question,answer\nq,a\n", "no header row"),
        ("t.yaml", "- prompt: a\n- prompt: [b\n", "t.yaml, line 3: not valid YAML"),
        ("t.yaml", "- prompt: a\n\n- promt: b\n", "t.yaml, line 3: a task needs a prompt"),
        pytest.param("t.yaml", BOMB, "line 1: aliases expand past the limit", id="aliases"),
        pytest.param("t.yaml", "- " * 100_000, "nested too deeply", id="deep"),
        ("t.yaml", "- &a {prompt: x, comment: *a}", "nested too deeply"),
        ("t.parquet", "text", "not a readable Parquet file"),
        ("t.yaml", "- prompt: a\n  expect: #ff0000\n", "line 2: YAML takes #ff0000 for a comment"),
        ("t.yaml", "- prompt: a\n  expect: b\n  expect: c\n", "line 1: the key 'expect' is given twice"),
        ("t.json", '{"prompt": "a", "expect": "b", "expect": ""}', "the key 'expect' is given twice"),
        ("t.json", '{"prompt": "a", "expect": "b", "Expect": "c"}', "the key 'expect' is given twice"),
        ("t.txt", "", "ends in one of"),
        ("t.jsonl", "\n", "has no tasks"),
    ],
)
def test_a_fault_is_named_with_its_place(name, text, complaint):
    with pytest.raises(BadInput, match=complaint):
        load(name, text)


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_file_past_the_size_limit_is_refused_unread(name):
    with Path(name).open("wb") as file:
        file.truncate(1_000_000_001)
    with pytest.raises(BadInput, match="larger than the limit of 1,000,000,000 bytes"):
        load(name)


@pytest.mark.parametrize(
    ("text", "phrase", "found"),
    [
        ("It is 4711.", "4711", True),
        ("It is 47110", "4711", False),
        ("It is 3.5", "3", False),
        ("NEW\nYork!", "new york", True),
        ("renewed", "new", False),
        ("use C++ here", "c++", True),
        ("答案是东京。", "东京", True),
        ("At Zoe\u0308's.", "Zo\u00eb\u2019s", True),
        ("It says \u201cstop\u201d.", '"stop"', True),
    ],
)
def test_a_phrase_counts_only_whole(text, phrase, found):
    assert mentions(text, phrase) == found


def test_the_designs_example_runs_with_a_users_own_tool_and_system_prompt(cli, server):
    Path("t.jsonl").write_text(json.dumps(PORTS))
    Path("own/experiment").mkdir(parents=True)
    tool = {"name": "set_port", "description": "Set it.", "command": 'echo "port = $to" > a.cfg'}
    config = {"system_prompt": "Be terse.", "tools": [tool | {"arguments": {"to": "string"}}]}
    Path("own/experiment/mine.yaml").write_text("# @package _global_\n" + yaml.safe_dump(config))
    server.script = [Say("4711"), Say(None, [("c", "set_port", {"to": "80"})]), Say()]
    words = "experiment=mine tasks=file tasks.path=t.jsonl sandbox=host out=run --config-dir own"
    assert cli("run", *server.overrides(), *words.split())[0] == 0
    assert server.requests[0]["messages"][0]["content"] == "Be terse."
    assert [step["passed"] for step in table("run/steps.csv")] == ["1", "1"]


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a local dataset went online"))
    (tmp_path / "quiz").mkdir()
    rows = ({"key": row["id"], "question": row["prompt"], "gold": {"text": [row["expect"]]}} for row in FLAT)
    (tmp_path / "quiz/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(tmp_path / "quiz")


def test_a_dataset_is_read_through_its_column_mapping(dataset):
    columns = {"id": "key", "prompt": "question", "expect": "gold.text"}
    assert HubDataset(path=dataset, columns=columns).select(None) == load("t.json", json.dumps(FLAT))
    with pytest.raises(BadInput, match="Its columns are: key, question, gold"):
        HubDataset(path=dataset).select(None)


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("t.csv", "prompt,expect\na,b\nc,\n", "line 3: expect, reject and check are all missing or empty"),
        ("t.csv", "prompt,expect,reject\na,,b\n", "line 2: a step's expect or check is empty"),
        ("t.csv", "prompt,,reject\na,4711,b\n", "line 2: column 2 has no header"),
        ("t.json", '{"prompt": "a"}', "any answer passes"),
        ("t.json", '{"prompt": "a", "expect": []}', "any answer passes"),
        ("t.json", '{"steps": [{"prompt": "a", "check": ""}, {"prompt": "b", "expect": 1}]}', "is empty"),
        ("t.yaml", "prompt: a\nexpect: a #b\n", "line 2: YAML takes #b for a comment"),
        ("t.yaml", "prompt: Fix bug #12\nexpect: a\n", "line 1: YAML takes #12 for a comment"),
        ("t.yaml", "prompt: a\nexpect: null\ncheck: x\n", "line 2: expect has no value"),
    ],
)
def test_a_check_that_may_be_lost_is_warned_of(name, text, warning, capsys):
    load(name, text)
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", ",prompt,expect,check,\n0,a,#f00,,\n1,b,,true,\n"),
        ("t.yaml", "- &a {prompt: a, expect: '#f00'}\n- <<: *a\n  expect: b  # the answer\n"),
        ("t.json", '{"steps": [{"prompt": "a"}, {"prompt": "b", "expect": 1, "expect": 1}]}'),
    ],
)
def test_a_file_that_means_what_it_says_gets_no_warning(name, text, capsys):
    assert all(task.steps[-1].checked for task in load(name, text))
    assert capsys.readouterr().err == ""


def test_a_dataset_with_no_column_for_the_answer_is_warned_of(dataset, capsys):
    HubDataset(path=dataset, columns={"prompt": "question"}).select(None)
    assert "row 1, row 2: expect, reject and check are all missing or empty" in capsys.readouterr().err
