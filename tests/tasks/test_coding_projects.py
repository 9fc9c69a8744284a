"""tasks=commits with no settings: how to install and test a project is read from its own files."""

import json

import pytest
from coding import commit, git, settled, solver
from scripted import Scripted, play

from context_trials.harness.core.files.folder import Folder
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.coding.commits import Commits
from context_trials.tasks.coding.dependencies import Dependencies
from context_trials.tasks.coding.installed_copies import remove_installed_project
from context_trials.tasks.coding.projects import Projects
from context_trials.tasks.git_history import History, Repository

pytestmark = pytest.mark.usefixtures("module_cache")
PROJECT = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "calc"\nversion = "1"\n'
UV, PYTEST = "uv pip install --quiet --compile-bytecode", "pytest -q {tests}"
NPM = "npm install --no-audit --no-fund"


def package(test=None, **fields):
    return json.dumps({"name": "calc", "scripts": {"test": test} if test else {}, **fields})


def projects_of(repo, **settings):
    repository = Repository.at(repo)
    return Projects(History(repository, repository.find("HEAD")), Bubblewrap(), **settings)


def chosen(repo, files, **settings):
    commit(repo, "Start", files)
    return projects_of(repo, **settings).newest


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"pyproject.toml": PROJECT}, "-e . pytest"),
        (
            {"pyproject.toml": PROJECT + '[project.optional-dependencies]\ndev = ["tox"]\ntests = ["a"]'},
            "-e '.[tests]' pytest",
        ),
        ({"pyproject.toml": PROJECT + '[dependency-groups]\ndev = ["a"]'}, "-e . --group=dev pytest"),
        ({"pyproject.toml": '[project]\nname = "app"\nversion = "1"'}, "-r pyproject.toml pytest"),
        ({"setup.py": "setup(extras_require={'test': ['a']})"}, "-e '.[test]' pytest"),
        (
            {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n a"},
            "-e '.[testing]' pytest",
        ),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n pytest\n a>1\n old: b"}, "-e . pytest 'a>1'"),
        (
            {"requirements.txt": "a", "requirements/test.txt": "b", "requirements-docs.txt": "c"},
            "-r requirements.txt -r requirements/test.txt pytest",
        ),
        ({"pyproject.toml": '[tool.poetry.group.dev.dependencies]\na = "^1"'}, "a pytest"),
        ({"pytest.ini": b"\xef\xbb\xbf[pytest]\r\naddopts = --cov=calc\r\n"}, "pytest-cov pytest"),
        ({"setup.py": "", "package.json": package(), "tests/test_a.py": ""}, "-e . pytest"),
    ],
)
def test_a_python_project_is_installed_with_what_its_tests_need(tmp_path, files, arguments):
    project = chosen(tmp_path / "calc", files)
    assert (project.dependencies.setup, project.runner.command) == (f"{UV} {arguments}", PYTEST)


def test_a_python_project_gives_its_runner_its_python_and_its_locked_versions(tmp_path):
    lock = "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        for name, version in [("calc", 1), ("a", 2), ("b", 3), ("b", 4)]
    )
    files = {
        "pyproject.toml": PROJECT + 'requires-python = ">= 3.99"',
        "tox.ini": "[testenv]\ncommands = python -m unittest",
        "uv.lock": lock,
    }
    project = chosen(tmp_path / "calc", files)
    assert project.runner.name == "unittest"
    assert (project.dependencies.python, project.dependencies.locked) == (">=3.99", ("a==2",))


@pytest.mark.parametrize(
    ("files", "installer"),
    [
        ({"package.json": package(), "package-lock.json": "{}"}, NPM),
        ({"package.json": package(packageManager="pnpm@9.1.0+sha512.ab")}, "pnpm@9.1.0 install"),
        ({"package.json": package(), "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8 install"),
        ({"package.json": package(packageManager="yarn@1.22.1"), "yarn.lock": ""}, "yarn@1 install"),
        ({"package.json": package(packageManager="yarn@4.5.0"), "yarn.lock": ""}, "cli-dist@4.5.0 yarn"),
        ({"go.mod": "module calc"}, "go mod download"),
        ({"Cargo.toml": "", "pyproject.toml": PROJECT, "tests/a.rs": ""}, "cargo vendor"),
    ],
)
def test_the_package_manager_is_the_projects_own(tmp_path, files, installer):
    assert installer in chosen(tmp_path / "calc", files).dependencies.setup


@pytest.mark.parametrize(
    ("manifest", "runner", "command"),
    [
        (package("pnpm lint && vitest run --coverage"), "vitest", "vitest run {tests}"),
        (
            package("nyc mocha --require should --reporter spec --bail test/ test/slow/"),
            "mocha",
            "mocha --require should {tests:test/ test/slow/}",
        ),
        (
            package("cross-env TZ=UTC node --experimental-vm-modules node_modules/jest/bin/jest.js"),
            "jest",
            "TZ=UTC NODE_OPTIONS=--experimental-vm-modules jest {tests}",
        ),
        (
            package("node --import tsx --test test/*.ts"),
            "node",
            "node --test --import tsx {tests:test/*.ts}",
        ),
        (package(scripts={"test": "npm run test:unit", "test:unit": "jest"}), "jest", "jest {tests}"),
        (package("make test", devDependencies={"mocha": "10"}), "mocha", "mocha {tests}"),
    ],
)
def test_a_node_projects_runner_keeps_only_the_options_that_tests_need(tmp_path, manifest, runner, command):
    found = chosen(tmp_path / "calc", {"package.json": manifest}).runner
    assert (found.name, found.command) == (runner, command)


def test_settings_override_the_files(tmp_path):
    settings = {"setup": "make deps", "test": "mocha -R dot {tests}", "python": "3.9"}
    project = chosen(tmp_path / "calc", {"package.json": package("jest")}, **settings)
    needs = project.dependencies
    assert (needs.setup, project.runner.command, needs.python) == tuple(settings.values())


def test_old_commits_share_a_build_until_a_major_version_or_the_runner_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(Dependencies, "build", lambda self: None)
    repo = tmp_path / "calc"
    for runner, version in [("jest", "1.0"), ("mocha", "1.0"), ("mocha", "1.1"), ("mocha", "2.0")]:
        commit(repo, "Upgrade", {"package.json": package(runner, dependencies={"a": version})})
    projects = projects_of(repo)

    def tried_with(one):
        for project in projects.for_commit(one):
            manifest = json.loads((project.dependencies.project.path / "package.json").read_text())
            yield f"{project.runner.name} {manifest['dependencies']['a']}"

    assert [list(tried_with(one)) for one in projects.history.commits(4)] == [
        ["mocha 2.0"],
        ["mocha 2.0", "mocha 1.1"],
        ["mocha 2.0", "mocha 1.1"],
        ["jest 1.0"],
    ]


def test_every_package_managers_copy_of_the_project_is_removed(tmp_path):
    source, copy, installed = (tmp_path / name for name in ("source", "copy", "installed"))
    own = {
        "package.json": package(),
        "packages/core/package.json": '{"name": "@calc/core"}',
        "tests/fixtures/package.json": '{"name": "other"}',
        "go.mod": "module example.com/Calc/v2\n",
        "Cargo.toml": '[package]\nname = "calc"\n',
    }
    commit(source, "Start", own)
    copies = [
        copy / "node_modules/.pnpm/calc@2/node_modules/calc",
        copy / "node_modules/@calc/core",
        copy / "node_modules/alias",
        installed / "go-modules/example.com/!calc@v1.0.0",
        installed / "crates/calc-2.0.0",
    ]
    others = [copy / "node_modules/other", installed / "crates/calc-macros-2.0.0"]
    for folder in (*copies, *others):
        folder.mkdir(parents=True)
    (copy / "node_modules/alias/package.json").write_text(package())
    remove_installed_project(copy, installed, Folder.at(source))
    assert [folder for folder in (*copies, *others) if folder.exists()] == others


def solved(repo):
    """With no settings, the real changes score 1. Returns the sessions."""
    suite = Commits(repo=repo)
    tasks = settled(suite, Bubblewrap()).tasks
    for task in tasks:
        row = play(Scripted(solver(tasks)), task, sandbox=Bubblewrap(), out=task.id).row
        assert float(row["score"]) == 1
    return tasks


def add_python_feature(repo, start=""):
    test = "import calc\n\ndef test_double():\n    assert calc.double(2) == 4\n"
    source = f"{start}def double(number):\n    return 2 * number  # secret-double\n"
    commit(repo, "Add double", {"src/calc/__init__.py": source, "tests/test_double.py": test})


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_a_version_file_is_generated_from_gits_tags_and_no_later_code_is_installed(tmp_path):
    repo, start = tmp_path / "calc", "from ._version import version\nassert version == '1.2.0'\n"
    pyproject = (
        '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\n'
        '[project]\nname = "calc"\ndynamic = ["version"]\n'
        '[tool.setuptools_scm]\nversion_file = "src/calc/_version.py"\n'
    )
    commit(repo, "Start", {"pyproject.toml": pyproject, "src/calc/__init__.py": start})
    git(repo, "tag", "v1.2.0")
    add_python_feature(repo, start)
    (task,) = solved(repo)
    with Bubblewrap().open(task.layout) as workspace:
        assert workspace.run('grep -rl secret-double . "$DEPENDENCIES"').status == 1


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_pytest_options_that_need_pytest_cov_work_and_the_choice_is_printed(tmp_path, capsys):
    options = '[tool.pytest.ini_options]\naddopts = "--cov=calc --cov-fail-under=100"\n'
    commit(tmp_path / "calc", "Start", {"pyproject.toml": PROJECT + options, "src/calc/__init__.py": ""})
    add_python_feature(tmp_path / "calc")
    assert len(solved(tmp_path / "calc")) == 1
    said = f"calc (Python): tasks.setup is `{UV} -e . pytest-cov pytest`, and tasks.test is `{PYTEST}`"
    assert said in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_a_commit_that_needs_a_dependency_since_dropped_is_valid(tmp_path):
    repo = tmp_path / "calc"
    commit(repo, "Start", {"requirements.txt": "six\n", "src/calc/__init__.py": ""})
    add_python_feature(repo, "import six\n")
    commit(repo, "Drop six", {"requirements.txt": "", "src/calc/__init__.py": ""})
    assert len(solved(repo)) == 1


@pytest.mark.slow
@pytest.mark.needs("bwrap", "npx")
def test_typescript_with_pnpm_and_vitest_works(tmp_path):
    manifest = package("vitest", packageManager="pnpm@10.28.0", devDependencies={"vitest": "3.2.4"})
    config = "import { defineConfig } from 'vitest/config'\nexport default defineConfig({})\n"
    commit(tmp_path / "calc", "Start", {"package.json": manifest, "vitest.config.ts": config})
    test = (
        "import { expect, test } from 'vitest'\nimport { double } from '../src/calc'\n"
        "test('double', () => expect(double(2)).toBe(4))\n"
    )
    source = "export const double = (number: number) => 2 * number\n"
    commit(tmp_path / "calc", "Add double", {"src/calc.ts": source, "test/calc.test.ts": test})
    assert len(solved(tmp_path / "calc")) == 1


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_with_nothing_valid_the_runners_error_comes_first_and_all_lists_every_commit(cli, tmp_path):
    repo = tmp_path / "calc"
    notes = [commit(repo, "Note", {"README.md": str(number)}) for number in range(6)]
    add_python_feature(repo, "import undeclared\n")
    status, output, error = cli("check", "tasks=commits", f"tasks.repo={repo}", "--all")
    last = error.splitlines()[-1]
    assert status == 2 and "No module named 'undeclared'" in last[:100] and "tasks.setup" in last
    assert all(sha[:10] in output + error for sha in notes)
