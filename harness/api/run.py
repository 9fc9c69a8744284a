"""`ct.run`: the `run` command for a Python program, which may pass objects in place of config names."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from context_trials.harness.api.progress import Progress
from context_trials.harness.api.studies import default_folder, run_studies
from context_trials.harness.config.build import build_request, helper_config, instantiate
from context_trials.harness.config.sweep import expand
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.model import Model
from context_trials.harness.core.notices import notify
from context_trials.harness.core.secrets import without_secrets
from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Strategy
from context_trials.harness.core.task import Subject, Suite, Task
from context_trials.harness.models.api import ApiModel
from context_trials.harness.models.local import LocalModel
from context_trials.harness.report.report import Report, compare
from context_trials.harness.study.plan import Arm, Study

Choice = str | Strategy | Sequence[Strategy]  # a config's name, a strategy, or a stack of them
NAME = (str, os.PathLike, type(None))  # what is left to the config


def run(
    strategies: str | Strategy | Sequence[Choice] | Mapping[str, Choice] | None = None,
    tasks: str | os.PathLike[str] | Suite | Sequence[Task] | None = None,
    model: str | Model | None = None,
    window: int | Sequence[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Report:
    """Run, resume or extend a study, and return its report. Raises `BadInput` before any model call.

    Each item of `strategies` is an arm, and a mapping names them. `tasks` may also be a task file.
    `options` are the command's other settings, such as `trials=3` or `**{"tasks.count": 20}`. A list sweeps.
    The run stops at `budget_usd`, which is $20 unless you set it. None lifts it.
    """
    arms = _named_arms(strategies)
    # An object takes the place of `none` once the config has been built, and so gets its windows.
    configs = list(dict.fromkeys(choice if isinstance(choice, str) else "none" for choice in arms.values()))
    given = {
        "strategy": configs or None,
        "window": window,
        "out": out,
        **_config_for(tasks, model),
        **options,
    }
    overrides = [f"{key}={_hydra_value(value)}" for key, value in given.items() if value is not None]
    if options.get("budget_usd", 0) is None:  # any other None leaves the default
        overrides.append("budget_usd=null")
    for key in options:
        section = key.partition(".")[0]
        if not isinstance({"model": model, "helpers": model, "tasks": tasks}.get(section), NAME):
            raise BadInput(f"{key} goes with a config name. Set it on the object instead")
    request = build_request(expand(overrides))
    if request.options.dry_run:
        raise BadInput("dry_run is an option of the command only")
    studies = [_with_objects(study, arms, configs, tasks, model) for study in request.studies]
    request = replace(request, studies=studies)
    outcome = run_studies(
        studies,
        request.options.out or default_folder(request),
        request.options.concurrency,
        request.options.budget_usd,
        Progress() if progress else None,
        executor=request.executor,
    )
    if outcome.interrupted:
        raise KeyboardInterrupt
    if outcome.halted:
        why = outcome.halted.replace("budget_usd=null", "budget_usd=None")
        notify(f"Stopped: {why}. The same call continues the run.")
    return compare(outcome.folder)


@settings
class TaskList(Suite):
    items: tuple[Any, ...]

    def tasks(self, subject: Subject) -> Sequence[Task]:
        return self.items


def _named_arms(strategies: Any) -> dict[str, str | Sequence[Strategy]]:
    if isinstance(strategies, str):
        strategies = [name.strip() for name in strategies.split(",")]
    if not isinstance(strategies, Sequence | Mapping | None):
        strategies = [strategies]
    pairs = strategies.items() if isinstance(strategies, Mapping) else [("", s) for s in strategies or ()]
    arms: dict[str, str | Sequence[Strategy]] = {}
    for name, choice in pairs:
        if isinstance(choice, str):
            name = name or choice
        else:
            choice = list(choice) if isinstance(choice, Sequence) else [choice]
            if not all(isinstance(layer, Strategy) for layer in choice):
                raise BadInput(f"strategies: {choice!r:.80} is not a name or an instance, such as Prune()")
            name = name or "+".join(map(_arm_name, choice))
        if name in arms:
            raise BadInput(f"strategies: two arms are named {name}. Pass a dict that names each")
        arms[name] = choice
    return arms


def _arm_name(strategy: Strategy) -> str:
    """As the command names it: `module.Class` for the user's own, and lazy-load for `LazyLoad`."""
    target = _as_config(strategy).get("_target_", "context_trials.")
    if not target.startswith("context_trials."):
        return str(target)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", type(strategy).__name__).lower()
    return "none" if name == "unmanaged" else name


def _config_for(tasks: object, model: object) -> dict[str, object]:
    """For an object, a config that holds its place."""
    config: dict[str, object] = {"tasks": tasks, "model": model}
    if isinstance(tasks, str | os.PathLike) and os.path.isfile(tasks):  # noqa: PTH113
        config |= {"tasks": "file", "tasks.path": tasks}
    elif isinstance(tasks, os.PathLike):
        raise BadInput(f"tasks: there is no file {os.fspath(tasks)}")
    elif not isinstance(tasks, str | None):
        config |= {"tasks": "file", "tasks.path": "unused"}
    if isinstance(model, LocalModel):
        config["model"] = "local"
    elif not isinstance(model, str | None):
        config |= {"model": "api", "model.name": "unused"}
    return config


def _hydra_value(value: object) -> str:
    if isinstance(value, list | tuple | range):
        return ",".join(map(_hydra_value, value))
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value), Quote.single).with_quotes()
    if isinstance(value, int | float):
        return str(value)
    raise BadInput(f"a setting is a text, a number or a list of those, not {value!r:.80}")


def _with_objects(
    study: Study, arms: Mapping[str, str | Sequence[Strategy]], configs: list[str], tasks: Any, model: Any
) -> Study:
    if not isinstance(model, str | None):
        study = replace(study, model=model, config={**study.config, "model": _as_config(model)})
    if not isinstance(tasks, NAME):
        suite = tasks if isinstance(tasks, Suite) else TaskList(items=tuple(tasks))
        if isinstance(suite, TaskList) and not all(isinstance(task, Task) for task in suite.items):
            raise BadInput("tasks is a suite's name, a task file, a Suite, or a list of Task objects")
        study = replace(study, suite=suite, config={**study.config, "tasks": _as_config(suite)})
    if arms:
        study = replace(study, arms=list(_arms(study.arms, arms, configs)))
    helpers = dict(study.helpers)
    summarisers = [name for arm in study.arms for layer in arm.stack for name in layer.helper_models()]
    for name in (*study.suite.helper_models(), *summarisers):
        if name not in helpers or not isinstance(model, str | None):
            lead = {"max_output_tokens": study.model.prepare().max_output_tokens} | vars(study.model)
            helpers[name] = instantiate(helper_config(name, {"model": lead, "helpers": {}}), name, ApiModel)
    return replace(study, helpers=helpers)


def _arms(
    built: Sequence[Arm], wanted: Mapping[str, str | Sequence[Strategy]], configs: list[str]
) -> Iterator[Arm]:
    """`built` came from `configs`, in that order, with an arm for each swept setting."""
    built_as = dict(zip(configs, dict.fromkeys(arm.strategy for arm in built), strict=True))
    for name, choice in wanted.items():
        strategy = built_as[choice if isinstance(choice, str) else "none"]
        for arm in (arm for arm in built if arm.strategy == strategy):
            if name != choice:  # keep what was swept, as in prune[window=4000]
                arm = replace(arm, name=name + arm.name.removeprefix(strategy))
            if not isinstance(choice, str):
                layers = list(map(_as_config, choice))
                kind = "+".join(map(_arm_name, choice))
                arm = replace(arm, stack=choice, strategy=kind, config=layers if all(layers) else ())
            yield arm


def _as_config(value: Any) -> dict[str, Any]:
    """Its class and plain settings, for run.json. It is empty for a class that cannot be imported again."""
    kind = type(value)
    if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__ or not dataclasses.is_dataclass(kind):
        return {}
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.init}
    plain = {name: item for name, item in fields.items() if _is_plain(item)}
    return dict(without_secrets({"_target_": f"{kind.__module__}.{kind.__qualname__}", **plain}))


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_plain(item) for name, item in value.items())
    return isinstance(value, str | int | float | None)
