"""The user's settings for package registries, which are all that an install is given of the user's own."""

import base64
import netrc
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

_VARIABLES = re.compile(
    r"(PIP|UV|NPM_CONFIG|PNPM_CONFIG|YARN|COREPACK|POETRY_(HTTP_BASIC|REPOSITORIES|CERTIFICATES))_.*"
    r"|CARGO_(REGISTRIES|HTTP|NET)_.*|NPM_TOKEN|NODE_AUTH_TOKEN"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|FLAGS|TOOLCHAIN|ENV)|(HTTPS?|ALL|NO)_PROXY"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO",
    re.IGNORECASE,
)
# These are for publishing, or say where to write.
_NOT_FOR_INSTALLS = re.compile(
    r"UV_(PUBLISH_.*|PROJECT.*|PYTHON|ENV_FILE|TOOL_.*|SYSTEM_PYTHON)|PIP_(TARGET|USER|PREFIX|ROOT|PYTHON)"
    r"|.*_(CACHE|CACHE_DIR|CACHE_FOLDER|STORE_DIR|PREFIX|GLOBAL_FOLDER|HOME)",
    re.IGNORECASE,
)
_HOME_FILES = (".pip/pip.conf", ".npmrc", ".yarnrc", ".yarnrc.yml")
_XDG_FILES = ("pip/pip.conf", "uv/uv.toml", "pnpm/rc", "pnpm/auth.ini", "pnpm/config.yaml", "go/env")
_CARGO_FILES = ("config", "config.toml", "credentials", "credentials.toml")
_SYSTEM_FILES = (
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/xdg/uv/uv.toml",
    "/etc/uv/uv.toml",
    "/etc/npmrc",
)
_NAMES_SETTINGS = re.compile(r"(PIP|UV)_CONFIG_FILE|NPM_CONFIG_(USER|GLOBAL)CONFIG|GOENV", re.IGNORECASE)

# A name and its value, with the indented lines that continue it. Every one of the formats fits this.
_SETTING = re.compile(r"""(?m)^[ \t]*(\S+?)["']?(?:[ \t]*=|:[ \t]|[ \t])(.*(?:\n[ \t]+[^=\n]+$)*)""")
_NAMES_PATHS = re.compile(
    r"cert|ca_?(file|info|bundle)|keyfile|links|index|url|registry|proxy|constraint|override|mirror"
    r"|directory|config(_file)?$|goenv|yarnpath",
    re.IGNORECASE,
)
_PATH = re.compile(r"""(?:file://(?:localhost)?|(?<![^\s"',\[]))(~?/(?!/)[^\s"',\]]+)""")
_SECRET = re.compile(
    r"""(?i)(?:token|password|_auth|authident|secret)["']?[ \t]*[=: ][ \t]*["']?"""
    r"""(?:Bearer |Basic )?([^\s"']+)"""
)
_LOGIN_IN_URL = re.compile(r"://([^/\s]+)@")
_HOST = re.compile(r"//(?:[^/\s]+@)?([\w.-]+)")
# A shorter secret may be a common word, so it is known only with what stands around it.
MIN_SECRET_CHARS = 10
MIN_TOKEN_CHARS = 20  # a shorter word that stands alone before a host is a user's name
PACKAGE_ENDINGS = (".whl", ".tar.gz", ".tgz", ".zip", ".html")


@dataclass(frozen=True, repr=False)
class Registries:
    variables: Mapping[str, str]
    home_files: Mapping[str, str]  # the text of each, by its path in a new HOME
    readable: tuple[Path, ...]  # certificates, folders of wheels and the like
    secrets: tuple[bytes, ...]  # the longest first

    @classmethod
    def of_user(cls, command: str, more_variables: Iterable[str], more_paths: Iterable[Path]) -> "Registries":
        """Only what the user wrote is followed. A project's own settings could name any variable or file."""
        variables = {
            name: value
            for name, value in os.environ.items()
            if _VARIABLES.fullmatch(name) and not _NOT_FOR_INSTALLS.fullmatch(name)
        }
        home_files = dict(_home_files())
        others = [
            Path(value).expanduser() for name, value in variables.items() if _NAMES_SETTINGS.fullmatch(name)
        ]
        others = [path for path in (*others, *map(Path, _SYSTEM_FILES)) if _read(path)]
        text = "\n".join([*home_files.values(), *map(_read, others)])
        text = re.sub(r"(?m)^\s*[#;].*", "", text)
        # Such as ${GITHUB_TOKEN} in ~/.npmrc.
        named = {*re.findall(r"\$\{(\w+)", text), *more_variables}
        given = {name: os.environ[name] for name in named - {"HOME", "PATH"} if name in os.environ}
        text = "\n".join([text, *(f"{name}={value}" for name, value in variables.items())])
        text = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], ""), text)
        if logins := _logins_for(_HOST.findall(f"{text}\n{command}")):
            home_files[".netrc"] = logins
        more = [path.expanduser().absolute() for path in more_paths]
        secrets = _secrets("\n".join([text, logins, *map(_read, more)]))
        keys = (
            value for name, value in given.items() if re.search("(?i)token|key|secret|pass|auth|pat$", name)
        )
        secrets |= {key for key in keys if len(key) >= MIN_SECRET_CHARS}
        longest_first = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        return cls(variables | given, home_files, (*others, *_named_paths(text), *more), tuple(longest_first))

    def blank(self, data: bytes) -> bytes:
        """The length stays, so that a binary file still works."""
        for secret in self.secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data


def holds_private_files(folder: Path) -> bool:
    """Whether showing all of it would show the user's home, or the folder that they work in."""
    home = Path.home()
    private = home, home / ".config", home / ".local/share", Path.cwd()
    return any(path.resolve().is_relative_to(folder.resolve()) for path in private)


def _home_files() -> Iterator[tuple[str, str]]:
    home = Path.home()
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    cargo = Path(os.environ.get("CARGO_HOME") or home / ".cargo")
    sources = [(name, home / name) for name in _HOME_FILES]
    for folder in (home / "Library/Application Support", home / "Library/Preferences", xdg):
        sources += [(f".config/{name}", folder / name) for name in _XDG_FILES]
    sources += [(f".cargo/{name}", cargo / name) for name in _CARGO_FILES]
    for name, path in sources:
        if text := _read(path):
            text = re.sub(r"(?m)^\s*[#;].*", "", text)  # a comment may hold an old password
            if name.startswith(".cargo/"):
                # The token under [registry] only publishes, and [env] may hold anything.
                text = re.sub(r"(?m)^\[env\]\n(?:(?!\[).*\n?)*", "", text)
                text = re.sub(r"(?m)(^\[registry\]\n(?:(?!\[).*\n)*?)token\b.*", r"\1", text)
            yield name, text


def _read(path: Path) -> str:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return path.read_text(errors="surrogateescape")
    return ""


def _logins_for(hosts: Iterable[str]) -> str:
    """The lines of ~/.netrc for these hosts. Its others are for services that are no registry."""
    try:
        logins = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, netrc.NetrcParseError):
        return ""
    private = re.findall(r"[\w.-]+\.\w+", os.environ.get("GOPRIVATE", ""))
    chosen = sorted({*hosts, *private} & logins.keys() - {"default"})
    return "".join(f"machine {host} login {logins[host][0]} password {logins[host][2]}\n" for host in chosen)


def _named_paths(text: str) -> Iterator[Path]:
    for name, value in _SETTING.findall(text):
        for written in _PATH.findall(value) if _NAMES_PATHS.search(name) else ():
            path = Path(unquote(written)).expanduser()
            if not os.access(path, os.R_OK):
                continue
            if holds_private_files(path):
                yield from (file for file in path.iterdir() if file.name.endswith(PACKAGE_ENDINGS))
                continue
            yield path
            if path.name == "simple":  # an index, whose pages link to the files beside it
                yield from filter(os.path.isdir, (path.with_name("files"), path.with_name("packages")))


def _secrets(text: str) -> set[str]:
    bare, in_context = set(), set()
    for found in _SECRET.finditer(text):
        if re.fullmatch(r"(?i)true|false|\d{0,4}", found[1]):
            continue
        bare.add(found[1])
        if len(found[1]) < MIN_SECRET_CHARS:
            in_context.add(found[0])
        with suppress(ValueError):  # npm keeps a password, or user:password, in base 64
            decoded = base64.b64decode(found[1], validate=True).decode()
            bare |= {decoded, decoded.partition(":")[2]}
    for login in _LOGIN_IN_URL.findall(text):
        if ":" not in login and len(login) < MIN_TOKEN_CHARS:
            continue
        password = login.partition(":")[2] or login
        bare |= {password, unquote(password), base64.b64encode(os.fsencode(unquote(login))).decode()}
        if ":" in login:
            in_context.add(f"{login}@")
    return in_context | {secret for secret in bare if len(secret) >= MIN_SECRET_CHARS}
