"""Find the user's compilers and package managers outside the system's folders, to show them to an install."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from context_trials.harness.sandboxes.bubblewrap import is_system
from context_trials.harness.sandboxes.registries import holds_private_files

PROGRAMS = (
    "python python3 pip pip3 uv uvx poetry pdm hatch node npm npx pnpm yarn corepack bun deno cargo"
    " rustc rustup go java javac mvn gradle ruby bundle php composer git make cmake ninja cc gcc g++ clang"
)
# A version manager's folder, by the variable that moves it. Its programs are shims that need all of it.
MANAGERS = {
    "PYENV_ROOT": "~/.pyenv",
    "NVM_DIR": "~/.nvm",
    "VOLTA_HOME": "~/.volta",
    "RUSTUP_HOME": "~/.rustup",
    "ASDF_DATA_DIR": "~/.asdf",
    "MISE_DATA_DIR": "~/.local/share/mise",
    "RBENV_ROOT": "~/.rbenv",
    "SDKMAN_DIR": "~/.sdkman",
    "PNPM_HOME": "~/.local/share/pnpm",
    "UV_PYTHON_INSTALL_DIR": "~/.local/share/uv/python",
    "HOMEBREW_PREFIX": "/home/linuxbrew/.linuxbrew",
    "NIX_STORE": "/nix/store",
}
VERSION_FILES = (".tool-versions", ".nvmrc")  # in HOME
VERSION_VARIABLES = (
    "PYENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "RUSTUP_AUTO_INSTALL",
    "JAVA_HOME",
    "GOROOT",
    "CC",
    "CXX",
)
# Of an installation. The rest of its folder may be anything.
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "conf", "ssl", "pyvenv.cfg", "*-linux-gnu")


@dataclass(frozen=True)
class Toolchains:
    programs: dict[str, Path]  # where each really is, by its name on PATH
    readable: list[Path]
    variables: dict[str, str]

    @classmethod
    def of_user(cls) -> "Toolchains":
        """PATH's own folders are not shown, since one such as ~/bin may hold scripts with keys in them."""
        variables = {name: os.environ[name] for name in VERSION_VARIABLES if name in os.environ}
        readable = [Path.home() / name for name in VERSION_FILES]
        for name, usual in MANAGERS.items():
            folder = Path(os.environ.get(name) or usual).expanduser()
            if os.access(folder, os.R_OK) and not holds_private_files(folder):
                variables[name] = str(folder)
                readable.append(folder)
        programs = {}
        for name in PROGRAMS.split():
            if (found := shutil.which(name)) and not (
                is_system(Path(found)) and is_system(Path(found).resolve())
            ):
                programs[name] = Path(found).resolve()
                readable += installation(programs[name])
        return cls(programs, readable, variables)


def installation(program: Path) -> Iterator[Path]:
    """What a program needs to run. Its path has no link in it."""
    yield program
    prefix = program.parent.parent
    if packages := [folder for folder in program.parents if folder.name == "node_modules"]:
        yield packages[-1]
    elif program.parent.name == "bin" and not holds_private_files(prefix):
        if (prefix / "pkg/tool").is_dir():  # Go, which compiles its library from source
            yield prefix
        yield from (path for part in _PARTS for path in prefix.glob(part))
        python = prefix / "bin/python"
        if (prefix / "pyvenv.cfg").is_file() and not python.resolve().is_relative_to(prefix):
            yield from installation(python.resolve())
