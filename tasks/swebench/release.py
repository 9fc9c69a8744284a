"""An instance on a source release of its repository, in a virtual environment. It needs no container."""

import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from context_trials.harness.core.errors import BadInput, SandboxError
from context_trials.harness.core.files.cache import cached, cached_finding
from context_trials.harness.core.machine import KILLED, MachineFault
from context_trials.harness.core.process import Output
from context_trials.harness.core.programs import advice_on_missing
from context_trials.harness.core.settings import fingerprint
from context_trials.harness.core.workspace import Sandbox, Toolchain, Workspace
from context_trials.tasks.releases import source_release
from context_trials.tasks.swebench.checkout import Checkout, freeze
from context_trials.tasks.swebench.instances import Instance, Unusable
from context_trials.tasks.swebench.patches import as_bytes, touched, without
from context_trials.tasks.swebench.recipes import Recipe
from context_trials.tasks.swebench.toolchain import toolchain
from context_trials.tasks.swebench.verdict import Verdict, make_spec, read_log, swebench_module

PROOF_VERSION = 2  # raise it when a proof could come out otherwise: cached ones are then made again
# A release is not the base commit, so context may differ. swebench's last resort has the same fuzz.
FUZZY = 'patch -p1 --batch --forward --fuzz=5 --no-backup-if-mismatch -i "$HOME/change.diff"'
APPLY = f'git apply --whitespace=nowarn "$HOME/change.diff" || {{ {FUZZY} --dry-run && {FUZZY}; }}'


@dataclass(frozen=True)
class Release:
    stored_as = "Release"
    instance: Instance
    recipe: Recipe
    dropped_tests: int = 0  # of PASS_TO_PASS, which do not pass on this release

    @property
    def hint(self) -> str:
        example = "package.module" if self.recipe.test_modules_in else "TEST_FILE"
        return f"Run tests with: {self.recipe.test} {example}"

    def toolchain(self) -> Toolchain:
        return toolchain(self.recipe)

    def secret_packages(self) -> tuple[str, ...]:
        return (self.recipe.package.lower(),)

    def snapshot(self, sandbox: Sandbox) -> Path:
        recipe = self.recipe

        def make(folder: Path) -> None:
            source = source_release(recipe.package, recipe.release, recipe.sha256)
            shutil.copytree(source, folder, symlinks=True)
            freeze(folder)

        return cached(f"swebench/releases/{recipe.package}-{recipe.release}-{recipe.sha256[:16]}", make)

    def test(self, patch: str, sandbox: Sandbox) -> Verdict:
        """In a workspace of its own, so the hidden tests are never in the agent's."""
        with sandbox.open(Checkout(origin=self)) as workspace:
            patch = without(patch, self.recipe.ignored)
            if patch.strip() and (applied := _apply(patch, workspace)).status != 0:
                return Verdict("not_applied", log=applied.text)
            tests = touched(self.instance.test_patch)
            reset = 'for f; do rm -rf -- "$f"; git checkout -q HEAD -- "$f" 2>/dev/null; done'
            workspace.run(f"set -- {shlex.join(tests)}; {reset}", sandbox.check_timeout)
            if (applied := _apply(self.instance.test_patch, workspace)).status != 0:
                return Verdict("not_applied", log=f"The test patch does not apply.\n{applied.text}")
            spec = make_spec(self._as_row([name for name in tests if (workspace.root / name).is_file()]))
            return read_log(spec, workspace.run(spec.eval_script, sandbox.check_timeout))

    def proved(self, sandbox: Sandbox) -> "Release":
        """A copy with only the tests that this release can pass. Raises `Unusable` if it cannot be graded."""

        def prove() -> dict[str, object]:
            print(f"Proving {self.instance.instance_id}. This happens once.\n", end="", file=sys.stderr)
            return self._prove(sandbox)

        name = f"{self.instance.instance_id}-{fingerprint(PROOF_VERSION, self, sandbox.env, type(sandbox))}"
        try:
            toolchain(self.recipe, sandbox)
            self.snapshot(sandbox)
            proof = cached_finding(f"swebench/proofs/{name}.json", prove, sandbox.programs)
        except (BadInput, SandboxError, OSError) as error:  # may be temporary, so it is not cached
            raise Unusable(str(error)) from error
        if "reason" in proof:
            raise Unusable(proof["reason"])
        kept = tuple(test for test in self.instance.pass_to_pass if test not in proof["dropped"])
        return Release(replace(self.instance, pass_to_pass=kept), self.recipe, len(proof["dropped"]))

    def _prove(self, sandbox: Sandbox) -> dict[str, object]:
        failing, passing = self.instance.fail_to_pass, self.instance.pass_to_pass
        release = f"{self.recipe.package} {self.recipe.release}"
        if not failing or not any(name.endswith(".py") for name in touched(self.instance.test_patch)):
            return {"reason": "it lists no failing test, or its test patch has no Python file"}
        gold = self.test(self.instance.patch, sandbox)
        if gold.status == "not_applied":
            return {"reason": f"its gold patch or its test patch does not apply to {release}"}
        if gold.status in ("timeout", "no_results"):
            last = [line for line in gold.log.splitlines() if line and not line.startswith(("+", ">>>>>"))]
            raise SandboxError(f"its tests gave no results on {release}: {' '.join(last[-2:])[-200:]}")
        if still := [test for test in failing if test not in gold.passed]:
            return {"reason": f"{still[0]} fails on {release} even with the gold patch"}
        before = self.test("", sandbox)
        if before.status == "not_applied":
            return {"reason": f"its test patch does not apply to {release}"}
        if before.status == "timeout":  # it would seem to fail every test, whatever the release does
            raise SandboxError(f"its tests did not finish on {release}: {before.log[-100:]}")
        if already := [test for test in failing if test in before.passed]:
            return {"reason": f"{already[0]} already passes on {release}"}
        dropped = [test for test in passing if test not in gold.passed]
        if broken := [test for test in dropped if test in before.passed]:
            return {"reason": f"the gold patch breaks {broken[0]} on {release}"}
        if len(dropped) > len(passing) / 2:
            return {"reason": f"{len(dropped)} of its {len(passing)} passing tests do not pass on {release}"}
        return {"dropped": dropped}

    def _as_row(self, files: list[str]) -> Instance:
        names = [name for name in files if name.endswith(".py")]
        if folder := self.recipe.test_modules_in:
            names = [name.removeprefix(f"{folder}/").removesuffix(".py").replace("/", ".") for name in names]
        marks = swebench_module("constants")
        command = f"{self.recipe.test} {shlex.join(names)}"
        start, end = f"echo '{marks.START_TEST_OUTPUT}'", f"echo '{marks.END_TEST_OUTPUT}'"
        script = f"{start}\n{command}\nstatus=$?\n{end}\nexit $status"
        parser = self.recipe.log_parser
        return replace(self.instance, eval_script=script, log_parser=parser, eval_type="pass_and_fail")


def _apply(patch: str, workspace: Workspace) -> Output:
    (workspace.scratch / "change.diff").write_bytes(as_bytes(patch))
    output = workspace.run(f"type git patch >/dev/null || exit 127; {APPLY}", workspace.sandbox.check_timeout)
    if output.status == 127:
        raise MachineFault(f"git and patch must work inside the sandbox.{advice_on_missing(output.text)}")
    if output.killed or output.status in KILLED:
        raise SandboxError(f"a patch could not be applied: {output.describe()[-200:]}")
    return output
