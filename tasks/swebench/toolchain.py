"""A recipe's virtual environment: built once, and shown to the sandbox read-only."""

import shlex
from pathlib import Path

from uv import find_uv_bin

from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.settings import fingerprint
from context_trials.harness.core.workspace import Sandbox, Toolchain
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.install import install
from context_trials.tasks.swebench.recipes import Recipe
from context_trials.tasks.virtualenv import create_virtualenv, keeping_its_python, virtualenv_toolchain


def toolchain(recipe: Recipe, sandbox: Sandbox | None = None) -> Toolchain:
    """`sandbox` has the settings for the install, if that is still to be done."""
    name = f"{recipe.package}-{fingerprint(recipe.python, recipe.requirements, recipe.commands)}"
    # Its `python` is a link, which dangles when the user removes that Python.
    venv = cached(
        f"swebench/environments/{name}",
        lambda v: _build(recipe, v, sandbox or Bubblewrap()),
        lambda v: (v / "bin/python").exists(),
    )
    variables = [f"{name}={shlex.quote(value)}" for name, value in recipe.env.items()]
    paths = (
        f'PATH={shlex.quote(str(venv / "bin"))}:"$PATH" PYTHONPATH="$PWD"/{shlex.quote(recipe.pythonpath)}'
    )
    return virtualenv_toolchain(venv, " ".join(["export", paths, *variables]))


def _build(recipe: Recipe, venv: Path, sandbox: Sandbox) -> None:
    create_virtualenv(recipe.python, venv)
    if recipe.requirements:
        uv, options = (
            Path(find_uv_bin()).resolve(),
            ("--no-deps", "--compile-bytecode", "--link-mode", "copy"),
        )
        argv = [str(uv), "pip", "install", "--quiet", "--python", str(venv), *options, *recipe.requirements]
        with keeping_its_python(venv) as python:
            install(shlex.join(argv), sandbox, venv, programs=[uv, python])
    for name, module in recipe.commands.items():
        script = venv / "bin" / name
        script.unlink(missing_ok=True)  # a link there could lead anywhere
        script.write_text(f'#!/bin/sh\nexec python -m {module} "$@"\n')
        script.chmod(0o755)
