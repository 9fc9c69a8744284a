"""The programs that we start, and the line that installs each."""

import shutil
import sys

from context_trials.harness.core.errors import BadInput

# By the first of these package managers that the machine has: its command, and the packages' names.
_MANAGERS = {
    "apt-get": ("sudo apt-get install", {"docker": "docker.io", "go": "golang", "java": "default-jdk"}),
    "dnf": ("sudo dnf install", {"docker": "moby-engine", "go": "golang", "java": "java-devel"}),
    "pacman": ("sudo pacman -S", {"cargo": "rust", "java": "jdk-openjdk", "python3": "python"}),
    "brew": ("brew install", {"docker": "--cask docker", "node": "node", "npm": "node", "cargo": "rust"}),
}
_PACKAGES = {"bwrap": "bubblewrap", "node": "nodejs", "mvn": "maven"}
_FROM_NPM = ("pnpm", "yarn")
KNOWN = (*_PACKAGES, *_FROM_NPM, "npm", "git", "patch", "tar", "docker", "go", "cargo", "java", "make", "gcc")


def install_line(program: str) -> str:
    if program in _FROM_NPM:
        return f"npm install --global {program}"
    usual = "brew" if sys.platform == "darwin" else "apt-get"
    command, packages = _MANAGERS[next(filter(shutil.which, _MANAGERS), usual)]
    return f"{command} {packages.get(program) or _PACKAGES.get(program, program)}"


def how_to_install(program: str) -> str:
    if program == "bwrap" and sys.platform != "linux":
        return f"It runs only on Linux, so use sandbox=docker, after `{install_line('docker')}`"
    return f"Install it with `{install_line(program)}`"


def require(program: str, needed_by: str, instead: str = "") -> None:
    """`needed_by` is the subject of a sentence, and `instead` is another way out."""
    if not shutil.which(program):
        name = "bubblewrap" if program == "bwrap" else program
        raise BadInput(
            f"{needed_by} needs {name}. {how_to_install(program)}{f', or {instead}' * bool(instead)}"
        )


def advice_on_missing(output: str, setting: str = "sandbox.readable") -> str:
    """A sentence to add where a shell did not find a program that we know. Otherwise it is empty."""
    for program in KNOWN:
        signs = f" {program}: command not found", f" {program}: not found", f"{program}': No such file"
        if any(sign in output.replace("\u2019", "'") for sign in signs):
            if found := shutil.which(program):
                return f" The sandbox does not show {found}: add its installation to {setting}."
            return f" {program} is missing. {how_to_install(program)}."
    return ""
