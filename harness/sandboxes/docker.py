"""Commands run in containers, through the Docker SDK. It has not been run against a real engine.

Each command has a container of its own, with no network, a read-only image, and limits on memory,
processes and a file's size. The workspace is a folder of this machine, so the engine must run here. It does
not limit CPU or the disk as a whole, and the engine is as trusted as it always is.
"""

import atexit
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from context_trials.harness.core.errors import BadInput, Halt, SandboxError
from context_trials.harness.core.extras import import_extra
from context_trials.harness.core.files import lines
from context_trials.harness.core.files.cache import cache_root
from context_trials.harness.core.notices import notify
from context_trials.harness.core.process import POLL_SECONDS, Capture, Output, stopping
from context_trials.harness.core.programs import how_to_install
from context_trials.harness.core.settings import digest, only_with, settings
from context_trials.harness.core.workspace import Layout, Sandbox, Workspace
from context_trials.harness.sandboxes.limits import Size, over_memory, size_in_bytes

LABEL = "context-trials"
ENGINE_SECONDS = 600  # for one answer of the engine, which may be unpacking a large image
HOW_TO_REMOVE = "`context-trials images --remove` removes the images that we pulled"


@settings
class Docker(Sandbox):
    stored_as = "Docker"
    extra: ClassVar[str] = "docker"

    image: str = "python:3.11-slim"  # for tasks that name none. It needs bash
    memory: Size = "4g"
    processes: PositiveInt = 1024
    file_size: Size = field(default="4g", metadata=only_with("file_size"))
    check_timeout: PositiveFloat = 1800  # longer than elsewhere, for SWE-bench's tests

    def prepare(self) -> None:
        try:
            with self.open(Layout({"seen": ""}, setup="rm seen")):
                pass
        except SandboxError as error:
            advice = "" if shutil.which("docker") else f". {how_to_install('docker')}"
            raise BadInput(f"docker cannot run commands in {self.image} ({error}){advice}") from None

    def run(self, command: str, workspace: Workspace, timeout: float) -> Output:
        toolchain = workspace.toolchain
        variables = self.variables("", "/tmp")
        return self.execute(
            toolchain.image or self.image,
            workspace.shell(command),
            {toolchain.mount: workspace.root, "/tmp": workspace.scratch},
            timeout,
            readable=toolchain.mounted,
            environment={name: value for name, value in variables.items() if value or name != "PATH"},
            working_dir=toolchain.mount,
            user=f"{os.getuid()}:{os.getgid()}",  # so that the file tools can change what a command wrote
            read_only=True,
            cap_drop=["ALL"],
        )

    def execute(
        self,
        image: str,
        argv: Sequence[str],
        folders: Mapping[str, Path],
        timeout: float,
        readable: Sequence[Path] = (),
        **options: Any,
    ) -> Output:
        """Run a program in a new container, with `folders` mounted. `options` are `network` and the SDK's."""
        mounts: list[dict[str, object]] = [
            {"Type": "bind", "Source": str(path), "Target": place} for place, path in folders.items()
        ]
        mounts += [
            {"Type": "bind", "Source": str(path.resolve()), "Target": str(path), "ReadOnly": True}
            for path in readable
        ]
        with self._container(image, entrypoint=list(argv), mounts=mounts, **options) as container:
            capture, ended, killed = Capture(), threading.Event(), threading.Event()

            def kill_when_due() -> None:
                while not ended.wait(POLL_SECONDS):
                    if stopping.is_set() or time.monotonic() > deadline:
                        killed.set()
                        with suppress(OSError):  # it has just ended by itself
                            container.kill()

            chunks = container.attach(stream=True)  # before the start, so that no output is missed
            container.start()
            deadline = time.monotonic() + timeout
            threading.Thread(target=kill_when_due, daemon=True).start()
            try:
                for chunk in chunks:
                    capture.add(chunk)
                    if capture.kill_reason:
                        return Output(capture.data, None, capture.kill_reason)
                status = container.wait(timeout=timeout + ENGINE_SECONDS)["StatusCode"]
            finally:
                ended.set()
            if status and not killed.is_set():
                container.reload()
                if container.attrs.get("State", {}).get("OOMKilled"):
                    return Output(capture.data, None, over_memory(self.memory))
            if not killed.is_set():
                return Output(capture.data, status)
            if time.monotonic() < deadline:
                raise Halt("interrupted")
            return Output(capture.data, None, f"killed after {timeout:g} seconds")

    def export(self, image: str, folder: str, archive: Path) -> None:
        """Save a folder of an image as a tar file."""
        with self._container(image, entrypoint=["true"]) as container, archive.open("wb") as file:
            file.writelines(container.get_archive(folder)[0])

    def image_id(self, image: str) -> str:
        with engine() as client:
            return ensure_image(client, image)

    @contextmanager
    def _container(self, image: str, network: bool = False, **options: Any) -> Iterator[Any]:
        with engine() as client, ExitStack() as cleanup:
            if "user" in options and "name=rootless" in (client.info().get("SecurityOptions") or ()):
                options["user"] = "0:0"  # such an engine's root is the user
            file_size = size_in_bytes(self.file_size)
            container = client.containers.create(
                ensure_image(client, image),
                network_mode="bridge" if network else "none",
                mem_limit=self.memory,
                memswap_limit=self.memory,
                pids_limit=self.processes,
                ulimits=[{"Name": "fsize", "Soft": file_size, "Hard": file_size}],
                security_opt=["no-new-privileges"],
                init=True,
                labels=[LABEL],
                log_config={"type": "none"},  # or endless output fills the engine's disk
                use_config_proxy=False,  # a proxy's address may hold a password
                **options,
            )
            cleanup.callback(container.remove, force=True, v=True)
            # After Ctrl-C, the process may end before a slow worker thread has unwound.
            close = atexit.register(cleanup.close)
            try:
                yield container
            finally:
                atexit.unregister(close)


@contextmanager
def engine() -> Iterator[Any]:
    docker = import_extra("docker", "docker")
    try:
        with closing(docker.from_env(timeout=ENGINE_SECONDS)) as client:
            yield client
    except (docker.errors.DockerException, OSError) as error:  # the errors of requests are OSErrors
        raise SandboxError(f"docker: {error}") from error


@dataclass(frozen=True)
class PulledImage:
    """We remember which images we pulled, so that only those are ever removed."""

    name: str
    size: int  # bytes, with the layers that it shares with other images
    record: Path


def ensure_image(client: Any, name: str) -> str:
    """The image's id. It is pulled if the engine lacks it."""
    if image := _find(client, name):
        return str(image.id)
    notify(f"Pulling {name}. It stays on disk: {HOW_TO_REMOVE}.")
    _pull(client, name)
    image_id = str(client.images.get(name).id)
    lines.replace(_records() / f"{digest(name)}.json", json.dumps({"name": name, "id": image_id}).encode())
    return image_id


def pulled_images(client: Any) -> Iterator[PulledImage]:
    """Those still on the engine. One that the user has since built or pulled again is theirs."""
    for file in sorted(_records().glob("*.json")):
        record = json.loads(file.read_bytes())
        image = _find(client, record["name"])
        if image and image.id == record["id"]:
            yield PulledImage(record["name"], image.attrs.get("Size", 0), file)


def _pull(client: Any, name: str) -> None:
    """A failure midway is told only in the stream, which the SDK's `images.pull` throws away."""
    from urllib3.exceptions import HTTPError

    try:
        for event in client.api.pull(name, stream=True, decode=True):
            if reason := event.get("errorDetail", {}).get("message") or event.get("error"):
                raise SandboxError(f"docker could not pull {name}: {reason}")
    except HTTPError as error:
        raise SandboxError(f"the pull of {name} broke off: {error}") from error


def _find(client: Any, name: str) -> Any:
    import docker

    try:
        return client.images.get(name)
    except docker.errors.ImageNotFound:
        return None


def _records() -> Path:
    return cache_root() / "docker" / "pulled"
