"""Source releases and virtual environments, from the index that uv is set to use. No package's code runs."""

import hashlib
import os
import shutil
import tempfile
import tomllib
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uv import find_uv_bin

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.process import program_output
from context_trials.harness.core.workspace import Toolchain

DOWNLOAD_SECONDS = 180


def source_release(package: str, version: str, sha256: str | None) -> Path:
    """The unpacked release, in the user's cache. It is shared, so copy it before changing it."""

    def unpack(folder: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            with urllib.request.urlopen(_address(package, version), timeout=DOWNLOAD_SECONDS) as response:
                shutil.copyfileobj(response, archive)
            archive.seek(0)
            found = hashlib.sha256(archive.read()).hexdigest()
            if sha256 and found != sha256:
                raise BadInput(f"the source release of {package} {version} has SHA-256 {found}, not {sha256}")
            untar(Path(archive.name), folder)

    try:
        return cached(f"releases/{package}-{version}-{sha256[:16] if sha256 else 'unpinned'}", unpack)
    except OSError as error:
        raise BadInput(f"the source release of {package} {version} could not be fetched: {error}") from error


def untar(archive: Path, folder: Path) -> None:
    """Unpack what is inside an archive's one top folder."""
    folder.mkdir()
    program_output(["tar", "-xf", str(archive), "-C", str(folder), "--strip-components=1", "--no-same-owner"])


def uv(*arguments: str, stdin: str = "", **variables: str) -> str:
    """It has the user's environment, so it is only for what runs no package's code. See `install`."""
    # From the root, so that no project which the user stands in adds its own constraints.
    argv = [find_uv_bin(), "--directory", "/", *arguments]
    return os.fsdecode(program_output(argv, stdin.encode(), env=os.environ | variables))


def _address(package: str, version: str) -> str:
    """`pip download` would run the release's setup.py. A lock file names the archive without that."""
    options = ("--quiet", "--no-deps", "--universal", "--format", "pylock.toml")
    lock = tomllib.loads(uv("pip", "compile", "-", *options, stdin=f"{package}=={version}"))
    if not (sdist := lock["packages"][0].get("sdist")):
        raise BadInput(f"the index has no source release of {package} {version}")
    return str(sdist.get("url") or Path("/", sdist["path"]).as_uri())


def create_virtualenv(version: str, venv: Path) -> None:
    program_output([str(_find_python(version)), "-I", "-m", "venv", "--without-pip", str(venv)])


def install_wheels(venv: Path, requirements: Sequence[str]) -> None:
    """No code of theirs runs, so this needs no sandbox."""
    options = ("--only-binary", ":all:", "--no-compile-bytecode", "--link-mode", "copy")
    uv("pip", "install", "--quiet", "--python", str(venv), *options, "--", *requirements)
    # uv would compile with a Python that runs their .pth files. A file that does not compile is no fault.
    compile_all = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)"
    program_output([str(venv / "bin/python"), "-I", "-S", "-c", compile_all, str(venv / "lib")])


def has_python(venv: Path) -> bool:
    """Its `python` is a link, which dangles when the user removes that Python."""
    return (venv / "bin/python").exists()


@contextmanager
def keeping_its_python(venv: Path) -> Iterator[Path]:
    """For an install. Sandboxes are later shown what these links lead to, so it must not move them."""
    links = venv, venv / "bin", venv / "bin/python"
    before = [os.path.realpath(link) for link in links]
    yield Path(before[-1])
    if before != [os.path.realpath(link) for link in links]:
        raise BadInput(
            "setup replaced the virtual environment's Python. For another version, set tasks.python"
        )


def virtualenv_toolchain(venv: Path, activate: str) -> Toolchain:
    python = (venv / "bin/python").resolve()
    prefix = python.parents[1]
    # The user's own packages may include a later release of this repository, with the fix in it.
    hidden = {
        folder.resolve()
        for root in (prefix, Path("/usr"), Path("/usr/local"))
        for folder in root.glob("lib*/python*/*-packages")
    }
    return Toolchain(
        activate=activate,
        readable=(venv, python, prefix / "lib", prefix / "lib64"),
        hidden=tuple(sorted(hidden)),
    )


def _find_python(version: str) -> Path:
    """With no link on the way to it, so that the sandbox needs to see only its own folder."""
    # pyenv puts every version on PATH, but runs only those that are selected.
    shim = "shims" in Path(shutil.which(f"python{version}") or "").parts
    variables = {"PYENV_VERSION": version} if shim else {}
    find = ("python", "find", "--system", "--no-project", version)
    try:
        return Path(uv(*find, **variables).strip()).resolve()
    except BadInput:
        try:
            uv("python", "install", "--quiet", "--no-bin", version)
            return Path(uv(*find, "--managed-python").strip()).resolve()
        except BadInput as error:
            raise BadInput(f"python{version} is not on PATH, and uv could not install it ({error})") from None
