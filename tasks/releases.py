"""Source releases of Python packages, from the index that uv is set to use. None of their code is run."""

import hashlib
import os
import shutil
import tempfile
import tomllib
import urllib.request
from pathlib import Path

from uv import find_uv_bin

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.process import program_output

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
