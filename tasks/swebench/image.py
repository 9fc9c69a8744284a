"""An instance in its official image, graded by its own evaluation script."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from context_trials.harness.core.errors import SandboxError
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.settings import digest
from context_trials.harness.core.workspace import Sandbox, Toolchain
from context_trials.harness.sandboxes.docker import Docker
from context_trials.tasks.releases import untar
from context_trials.tasks.swebench.checkout import freeze
from context_trials.tasks.swebench.instances import Instance, Unusable
from context_trials.tasks.swebench.patches import as_bytes
from context_trials.tasks.swebench.verdict import Verdict, make_spec, read_log, swebench_module

TESTBED = "/testbed"  # the image's packages are installed from here, so the workspace takes its place
ACTIVATE = "export PATH=/opt/miniconda3/envs/testbed/bin:$PATH"
COLUMNS = ("image", "eval_script", "log_parser", "eval_type")
NOT_APPLIED = 97
# How pip and setuptools say that an install failed. pip also puts ERROR before mere version conflicts.
INSTALL_ERROR = re.compile(
    r"^ *(ERROR: (Could not|No matching distribution|Failed|Command errored)|Could not find a version"
    r"|error: (subprocess-exited-with-error|metadata-generation-failed|Could not find suitable)).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Image:
    stored_as = "Image"
    instance: Instance
    hint: str = ""
    dropped_tests: int = 0
    network: bool | None = None  # for grading. None, unlike False, is no part of a task's hash

    @classmethod
    def of(cls, instance: Instance) -> "Image":
        if missing := [name for name in COLUMNS if not getattr(instance, name)]:
            raise Unusable(
                f"the row has no {', '.join(missing)}, which docker needs: load it from a dataset for "
                "swebench 5, such as SWE-bench/SWE-bench_Verified"
            )
        if "url" in str(instance.image_assets or ""):
            raise Unusable("its tests need pictures from the network")
        make_spec(instance)
        return cls(instance)

    def toolchain(self) -> Toolchain:
        return Toolchain(self.instance.image, TESTBED, ACTIVATE)

    def secret_packages(self) -> tuple[str, ...]:
        return ()  # no outside agent runs in an image

    def snapshot(self, sandbox: Sandbox) -> Path:
        image = self.instance.image
        assert isinstance(sandbox, Docker) and image

        def unpack(folder: Path) -> None:
            with tempfile.NamedTemporaryFile(dir=folder.parent) as archive:
                sandbox.export(image, TESTBED, Path(archive.name))
                untar(Path(archive.name), folder)
            freeze(folder)

        return cached(f"swebench/images/{digest(sandbox.image_id(image))}", unpack)

    def test(self, patch: str, sandbox: Sandbox) -> Verdict:
        """As swebench's `run_instance` does, but in a container of our own, with no verdict kept on disk."""
        assert isinstance(sandbox, Docker) and self.instance.image
        spec = make_spec(self.instance)
        ways = [f"{way} /grading/patch.diff" for way in swebench_module("run_evaluation").GIT_APPLY_CMDS]
        retries = [f"{{ git checkout -- .; git clean -fd; {way}; }}" for way in ways[1:]]
        apply = " || ".join([ways[0], *retries, "git apply --check --reverse /grading/patch.diff"])
        script = f'log=$( {{ {apply}; }} 2>&1) || {{ echo "$log"; exit {NOT_APPLIED}; }}\n'
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "grading").resolve()  # open to the container, inside one that is private
            folder.mkdir()
            folder.chmod(0o755)
            (folder / "patch.diff").write_bytes(as_bytes(patch))
            (folder / "eval.sh").write_bytes(spec.eval_script.encode())
            output = sandbox.execute(
                self.instance.image,
                ["bash", "-c", f"{script}bash /grading/eval.sh 2>&1"],
                {"/grading": folder},
                sandbox.check_timeout,
                working_dir=TESTBED,
                user="0:0",
                network=bool(self.network),
            )
        before_tests, started, _ = output.text.partition(swebench_module("constants").START_TEST_OUTPUT)
        if output.killed or started:
            failed = INSTALL_ERROR.search(before_tests)  # the script carries on after a failed install
            return replace(read_log(spec, output), install_error=failed[0].strip()[:200] if failed else "")
        if output.status == NOT_APPLIED:
            return Verdict("not_applied", log=output.text)
        raise SandboxError(f"the evaluation script never reached its tests: {output.describe()[-300:]}")
