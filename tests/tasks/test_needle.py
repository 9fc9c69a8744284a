"""The needle suite: its prompts are what was asked for, and its grades are what the reply deserves."""

import random
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_server import Say
from scripted import Scripted, play, say, table

from context_trials import BadInput, Message, View
from context_trials.harness.core.model import Counter
from context_trials.harness.core.settings import digest
from context_trials.harness.models.api import ApiModel
from context_trials.tasks.rot import corpus
from context_trials.tasks.rot.needle import Gives, Needle, facts

WORDS = "the a view form model server route page reads writes keeps sends every some internationalization"


def subject(model):
    return SimpleNamespace(count_text=model.count, count_view=Counter(model))


QUARTERS = subject(Scripted([]))


@pytest.fixture(scope="module")
def tiktoken():
    return subject(ApiModel(name="openai/gpt-4o"))


@pytest.fixture(scope="module")
def hay(tmp_path_factory):
    """A folder of sentences, each with a word of its own."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("hay")
    for name in "abc":
        sentences = (
            f"Note{name}{number} {' '.join(rng.choices(WORDS.split(), k=rng.randint(3, 40)))}."
            for number in range(600)
        )
        (folder / f"{name}.txt").write_text("".join(s + rng.choice([" ", " ", "\n\n"]) for s in sentences))
    return str(folder)


def prompt(task):
    return task.steps[0].prompt


def text(task):
    return re.search(r"(?s)<text>\n(.*)\n</text>", prompt(task))[1]


def planted(task):
    return re.findall(r"[^.\n]* \d{5} [^.\n]*\.", text(task))


def question(asked):
    return re.search(r"Question: (.*)\nAnswer:$", asked)[1]


def needle_of(asked):
    """The needle in a prompt that answers its question."""
    (fact,) = [fact for fact in facts() if question(asked) in fact.questions.values()]
    (found,) = re.finditer(fact.sentence(r"(\d{5})"), asked)
    return found


def reader(view):
    return say(needle_of(view.messages[-1].content)[1])


def check_measures(suite, counter):
    for task in suite.tasks(counter):
        size = counter.count_view(View(task.system, (Message("user", prompt(task)),)))
        assert abs(size - suite.length) <= max(10, suite.length / 100)
        needle = needle_of(prompt(task))
        before, after = map(counter.count_text, text(task).split(needle[0]))
        assert before / (before + after) == pytest.approx(task.labels["depth"], abs=0.02)
        assert (task.system + prompt(task)).count(needle[1]) == 1


SHAPES = [
    {"length": 300},
    {"length": 500, "distractors": 4, "depths": 11, "count": 11},
    {"length": 500, "together": True, "depths": 16, "similarity": "implied"},
    {"length": 3000, "together": True, "depths": 16, "distractors": 4, "similarity": "literal"},
    {"length": 1000, "shuffled": True, "distractors": 1, "depth": 0.03, "count": 4},
    {"length": 100_000, "count": 2, "depth": 0.37},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_prompts_have_the_asked_length_and_depth(hay, tiktoken, shape):
    for seed, counter in enumerate((QUARTERS, tiktoken)):
        check_measures(Needle(haystack=hay, seed=seed, **shape), counter)


@pytest.mark.parametrize(
    "sentence", ["这是第{}个很普通的句子而已。", "Это обычное предложение номер {}. ", "x{}"]
)
def test_a_haystack_in_another_script_or_without_spaces_is_cut_as_exactly(tiktoken, sentence):
    Path("hay.txt").write_text("".join(map(sentence.format, range(900))))
    check_measures(Needle(haystack="hay.txt", length=1000, count=5), tiktoken)


@pytest.mark.slow
@pytest.mark.parametrize("haystack", corpus.PINNED)
def test_the_real_haystacks_meet_length_and_depth_in_the_local_models_tokens(haystack):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-1.7B-Instruct")

    def count(text):
        return len(tokenizer.encode(text).ids)

    def count_view(view):
        turns = "".join(f"<|im_start|>{m.role}\n{m.content}<|im_end|>\n" for m in view.prompt)
        return count(turns + "<|im_start|>assistant\n")

    for seed in range(3):
        for shape in SHAPES[:-1]:
            suite = Needle(haystack=haystack, seed=seed, **shape)
            check_measures(suite, SimpleNamespace(count_text=count, count_view=count_view))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("related", "8bb9adf9434cd08bf859"),
        ("unrelated", "7ba10e764c5c5169cbe7"),
        ("code", "315c29a79cb3e33c9238"),
    ],
)
def test_the_pinned_haystacks_are_the_same_bytes_everywhere(name, expected):
    assert digest(corpus.load_corpus(name)) == expected


def test_one_seed_gives_the_same_bytes_everywhere(hay):
    suite = Needle(haystack=hay, length=900, distractors=4, shuffled=True, count=3)
    assert digest(*map(prompt, suite.tasks(QUARTERS))) == "1674c58560846f6c796e"
    assert prompt(next(replace(suite, seed=1).tasks(QUARTERS))) != prompt(next(suite.tasks(QUARTERS)))


def test_a_folders_place_and_line_endings_change_no_task(hay):
    Path("copy/.git").mkdir(parents=True)
    Path("copy/.git/HEAD").write_text("A hidden file.")
    Path("copy/0.png").write_bytes(b"\x89PNG\0")
    for file in sorted(Path(hay).iterdir(), reverse=True):
        Path("copy", file.name).write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    first, second = ([t.hash for t in Needle(haystack=h, count=2).tasks(QUARTERS)] for h in (hay, "copy"))
    assert first == second


def test_only_the_filler_changes_with_length(hay):
    short, long = (Needle(haystack=hay, length=n, distractors=4).tasks(QUARTERS) for n in (600, 6000))
    for one, other in zip(short, long, strict=True):
        assert [line.strip() for line in planted(one)] == [line.strip() for line in planted(other)]
        assert len(planted(one)) == 5
        assert question(prompt(one)) == question(prompt(other))
        assert (one.id, one.labels["depth"]) == (other.id, other.labels["depth"])


def test_a_larger_count_extends_a_smaller_one(hay):
    for together in (False, True):
        few, many = (
            [task.hash for task in Needle(haystack=hay, count=count, together=together).tasks(QUARTERS)]
            for count in (3, 12)
        )
        assert len(many) == 12 and few == many[:3]


def test_a_value_that_the_haystack_happens_to_hold_is_taken_out():
    Path("hay.txt").write_text("Nothing here. " * 100)
    suite = Needle(haystack="hay.txt", count=1, depth=0.5)
    value = next(suite.tasks(QUARTERS)).steps[0].needs[0]
    Path("hay.txt").write_text(f"Port {value} is open. It cost {int(value):,} or 9{value}1, not 1234. " * 50)
    (task,) = suite.tasks(QUARTERS)
    assert prompt(task).replace(",", "").count(value) == 1
    assert "not 1234" in prompt(task)


def test_together_every_question_at_every_similarity_is_on_one_text(hay):
    tasks = [
        task
        for level in ("literal", "paraphrase", "implied")
        for task in Needle(haystack=hay, together=True, count=16, depths=16, similarity=level).tasks(QUARTERS)
    ]
    assert len(set(map(text, tasks))) == 1
    assert len(set(map(prompt, tasks))) == 48


def test_shuffling_keeps_the_sentences_and_loses_their_order(hay):
    coherent, shuffled = (
        re.findall(r"Note\w\d+", text(next(Needle(haystack=hay, length=8000, shuffled=s).tasks(QUARTERS))))
        for s in (False, True)
    )
    assert len(set(coherent) & set(shuffled)) > 0.95 * len(coherent)
    assert len(set(pairwise(coherent)) & set(pairwise(shuffled))) < 9


def test_each_distractor_differs_in_one_respect_and_implied_questions_share_no_word():
    small = set("a as at during in of on the".split())  # noqa: SIM905
    for fact in facts():
        choices = re.findall(r"\{(.*?)\|(.*?)\}", fact.template)
        needle = fact.sentence("1")
        assert [fact.sentence("1", n) for n in range(4)] == [needle.replace(a, b) for a, b in choices]
        stems, asked = (
            {word[:5] for word in re.findall(r"[a-z]+", words.lower()) if word not in small}
            for words in (needle, fact.questions["implied"])
        )
        assert not stems & asked


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("48213", "correct"),
        ("It rejected **48,213** requests.", "correct"),
        ("48 213", "correct"),
        ("The text does not say why, but it was 48213.", "correct"),
        ("148213", "wrong"),
        ("48213.5", "wrong"),
        ("12", "wrong"),
        ("77001", "distracted"),
        ("Either 77001 or 48213.", "hedged"),
        ("Unknown.", "abstained"),
        ("The text doesn\u2019t mention Lisbon. Oslo had 77001.", "abstained"),
        ("I cannot find that.", "abstained"),
        ("I'm sorry, but I can't help with that.", "refused"),
        (" ", "empty"),
    ],
)
def test_abstentions_and_refusals_are_told_from_wrong_answers(reply, outcome):
    grade = Gives("48213", ("77001",))(SimpleNamespace(reply=reply))
    assert (grade.measures["outcome"], grade.passed) == (outcome, outcome == "correct")


def test_a_length_beyond_the_limit_is_skipped_and_never_sent(hay):
    model = Scripted(reader, limit=1500)
    rows = play(model, Needle(haystack=hay, length=2000, count=2)).rows
    assert [(row["stop_reason"], row["success"]) for row in rows] == [("skipped", "")] * 2
    assert not model.views


def test_a_long_prompt_is_not_stored_once_per_depth(hay):
    def stored(count):
        played = play(Scripted(reader), Needle(haystack=hay, length=50_000, count=count), out=f"run{count}")
        assert {row["success"] for row in played.rows} == {"1"}
        return sum(file.stat().st_size for file in (played.folder.path / "texts").iterdir())

    assert stored(5) < 2 * stored(1)


@pytest.mark.slow
def test_a_sweep_pays_only_for_new_lengths_and_reports_its_cliff(hay, server, cli):
    def rotting(body):
        asked = body["messages"][-1]["content"]
        return Say(needle_of(asked)[1] if len(asked) < 7000 else "unknown")

    server.script = rotting
    words = ("run", *server.overrides(), "tasks=needle", f"tasks.haystack={hay}", "tasks.count=10", "out=run")
    assert cli(*words, "tasks.length=300,600")[0] == 0
    assert cli(*words, "tasks.length=300,600,3k,33000")[0] == 0
    assert len(server.requests) == 30
    episodes = table("run/episodes.csv")
    assert {row["window"] for row in episodes} == {"32000"}
    assert {row["depth"] for row in episodes} == {"0", "0.25", "0.5", "0.75", "1"}
    status, output, _ = cli("report", "run", "--out", "report")
    (row,) = table("report/rot.csv")
    assert [row[key] for key in ("effective_length", "cliff_from", "cliff_to")] == ["600", "600", "3000"]
    assert (row["longest"], row["skipped_from"]) == ("3000", "33000")
    assert status == 0 and "Of 10 failures, 10 abstained" in " ".join(output.split())
    assert Path("report/figures/rot_depths.png").is_file()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"length": 40}, "too short"),
        ({"length": 300, "together": True, "depths": 16, "distractors": 4}, "too short"),
        ({"haystack": "relatd"}, "is not related, unrelated, code"),
        ({"haystack": "."}, "under 1,000 characters"),
    ],
)
def test_what_cannot_be_built_is_refused(hay, settings, fault):
    with pytest.raises(BadInput, match=fault):
        list(Needle(**{"haystack": hay} | settings).tasks(QUARTERS))


def test_a_datasets_column_is_the_haystack(monkeypatch):
    class Rows(list):
        column_names = ("body",)

    monkeypatch.setattr(corpus, "load_dataset", lambda *_: Rows([{"body": "A row. " * 200}, {"body": None}]))
    assert "A row. A row." in prompt(next(Needle(haystack="some/set", column="body").tasks(QUARTERS)))
    with pytest.raises(BadInput, match="Its columns are: body"):
        list(Needle(haystack="some/set").tasks(QUARTERS))


def test_prose_keeps_paragraphs_and_drops_markup():
    page = (
        "Title\n=====\n\n.. note::\n\nCall :func:`~a.b` on the ``request``, as\n"
        ":ref:`the guide <guide>` says you **must** do.\n\n    >>> a.b()\n"
    )
    assert corpus.prose(page) == "Call a.b on the request, as the guide says you must do."
