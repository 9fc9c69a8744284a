"""How to run a repository's tests on one of its source releases."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.settings import settings
from context_trials.tasks.file import read_rows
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
