"""How to run a repository's tests on one of its source releases, and the virtual environment for that."""

import shlex
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter
from uv import find_uv_bin

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.settings import fingerprint, settings
from context_trials.harness.core.workspace import Sandbox, Toolchain
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.install import install
from context_trials.tasks.file import read_rows
from context_trials.tasks.python_packages import (
    create_virtualenv,
    has_python,
    keeping_its_python,
    virtualenv_toolchain,
)
from context_trials.tasks.rows import naming_row

Word = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


@settings
class Recipe:
    stored_as = "Recipe"
    repo: str
    version: str  # as in the dataset's rows
    package: Word
    release: Word
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    python: Word
    requirements: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*==\S+$")], ...] = ()  # all of them
    pythonpath: str = "."
    env: Mapping[Variable, str] = field(default_factory=dict)
    commands: Mapping[Word, Word] = field(default_factory=dict)  # a console script, and the module it runs
    test: str  # the test files follow it
    test_modules_in: str | None = None  # if `test` takes dotted names: the folder that they start from
    log_parser: str  # one of swebench's
    ignored: tuple[str, ...] = ()  # files whose changes are not applied


def load_recipes(own: Path | None) -> dict[tuple[str, str], Recipe]:
    """Ours and then the user's, by repository and version."""
    if own and not own.expanduser().is_file():
        raise BadInput(f"tasks.recipes: there is no file {own}")
    recipes = {}
    for path in (Path(__file__).with_name("recipes.yaml"), *([own.expanduser()] if own else [])):
        for place, row in read_rows(path, (["repo"],)):
            with naming_row(path, place):
                recipe = TypeAdapter(Recipe).validate_python(row)
            recipes[recipe.repo, recipe.version] = recipe
    return recipes


def toolchain(recipe: Recipe, sandbox: Sandbox | None = None) -> Toolchain:
    """`sandbox` has the settings for the install, if that is still to be done."""
    name = f"{recipe.package}-{fingerprint(recipe.python, recipe.requirements, recipe.commands)}"
    venv = cached(
        f"swebench/environments/{name}", lambda v: _build(recipe, v, sandbox or Bubblewrap()), has_python
    )
    variables = [f"{name}={shlex.quote(value)}" for name, value in recipe.env.items()]
    paths = (
        f'PATH={shlex.quote(str(venv / "bin"))}:"$PATH" PYTHONPATH="$PWD"/{shlex.quote(recipe.pythonpath)}'
    )
    return virtualenv_toolchain(venv, " ".join(["export", paths, *variables]))


def _build(recipe: Recipe, venv: Path, sandbox: Sandbox) -> None:
    create_virtualenv(recipe.python, venv)
    if recipe.requirements:
        uv = Path(find_uv_bin()).resolve()
        options = "--no-deps", "--compile-bytecode", "--link-mode", "copy"
        argv = [str(uv), "pip", "install", "--quiet", "--python", str(venv), *options, *recipe.requirements]
        with keeping_its_python(venv) as python:
            install(shlex.join(argv), sandbox, venv, programs=[uv, python])
    for name, module in recipe.commands.items():
        script = venv / "bin" / name
        script.unlink(missing_ok=True)  # a link there could lead anywhere
        script.write_text(f'#!/bin/sh\nexec python -m {module} "$@"\n')
        script.chmod(0o755)
