"""An install gets the network and the registries' settings, and no other secret."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from fake_engine import FakeEngine
from fake_registry import LOGIN, PASSWORD, USER, FakeRegistry, tarball, wheel
from uv import find_uv_bin

from context_trials import BadInput
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.docker import Docker
from context_trials.harness.sandboxes.host import Host
from context_trials.harness.sandboxes.registries import Registries
from context_trials.tasks.coding.dependencies import Dependencies
from context_trials.tasks.python_packages import source_release
from context_trials.tasks.swebench.recipes import Recipe, toolchain

KEY = "sk-made-up-provider-key"
confined = pytest.mark.needs("bwrap")


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with a key in the environment, in HOME and in `.env`, and with no registry's settings."""
    for name in [*Registries.of_user("", (), ()).variables, "XDG_CONFIG_HOME", "CARGO_HOME", "NETRC"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys._base_executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.setenv("CONTEXT_TRIALS_CACHE", str(home / ".cache/context-trials"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for path in (home / "notes", home / "bin/deploy", tmp_path / ".env"):
        write(path, KEY)
    write(tmp_path / "project/README", "A project.\n")
    return home


@pytest.fixture
def registry():
    with FakeRegistry() as running:
        running.add_python("inhouse", "inhouse-1.0-py3-none-any.whl", wheel("inhouse"))
        yield running


def set_up(command, sandbox=None, requirements=()):
    project = Folder.at(Path("project"), include_ignored=True)
    return Dependencies.plan(project, sandbox or Bubblewrap(), None, requirements, command).build()


def kept(folder):
    """All that an agent could read there."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


@confined
@pytest.mark.parametrize("kind", ["bubblewrap", "host", "docker"])
def test_setup_gets_no_key_and_no_home(kind, home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_FIND_LINKS", str(home))
    write(home / ".npmrc", "fund=false\n")
    look = f"env; cat ~/.npmrc ~/notes {home}/notes {home}/bin/deploy {tmp_path}/.env /proc/self/environ"
    command = f"mkdir node_modules; ({look} || true) > node_modules/seen; touch {home}/left"
    (tmp_path / "image").mkdir()
    with FakeEngine({"mine:1": tmp_path / "image"}) as engine:
        engine.serve(monkeypatch, tmp_path)
        sandbox = {"bubblewrap": Bubblewrap(), "host": Host(), "docker": Docker(image="mine:1")}[kind]
        seen = kept(set_up(f"{command}; test ! -e /proc/{os.getpid()}", sandbox))
    assert "fund=false" in seen and KEY not in seen
    assert not (home / "left").exists()


@confined
@pytest.mark.parametrize("place", ["variable", "pip.conf", "netrc", "uv.toml"])
def test_a_private_index_is_reached_and_its_password_is_not_kept(place, registry, home, monkeypatch):
    address, command = f"http://{USER}:{PASSWORD}@{registry.host}/simple", "uv pip install inhouse"
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(find_uv_bin()).parent}")
    if place == "variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", address)
    elif place == "uv.toml":
        write(home / ".config/uv/uv.toml", f'[[index]]\nurl = "{address}"\ndefault = true\n')
    elif place == "netrc":
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{registry.host}/simple")
        logins = f"machine 127.0.0.1 login {USER} password {PASSWORD}\nmachine other login a password {KEY}\n"
        write(home / ".netrc", logins, 0o600)
    else:
        write(home / ".config/pip/pip.conf", f"[global]\nindex-url = {address}\n")
        pip = next(Path(sys.base_prefix).glob("lib/python*/ensurepip/_bundled/pip-*.whl"), None)
        if not pip:
            pytest.skip("this Python comes with no pip")
        command = f"python {pip}/pip install inhouse"
    saved = "(env; cat ~/.netrc ~/.config/*/* || true) > vendor/build.log"
    write(Path("project/install.sh"), command)  # a setup that names pip would have it fetched
    seen = kept(set_up(f"bash install.sh; mkdir vendor; {saved}"))
    assert "Name: inhouse" in seen and registry.host in seen
    assert PASSWORD not in seen and KEY not in seen


@pytest.mark.needs("bwrap", "npm")
@pytest.mark.parametrize("login", ["_authToken=${COMPANY_NPM}", f"_auth={LOGIN}"])
def test_npm_reaches_a_private_registry_and_its_scripts_get_no_key(login, registry, home, monkeypatch):
    registry.add_npm("inhouse", scripts={"postinstall": "(env; cat ~/.npmrc ~/notes || true) > seen"})
    monkeypatch.setenv("COMPANY_NPM", PASSWORD)
    settings = f"registry=http://{registry.host}/\n//{registry.host}/:{login}\n"
    write(home / ".npmrc", f"{settings}audit=false\nupdate-notifier=false\n")
    write(Path("project/package.json"), '{"dependencies": {"inhouse": "1"}}')
    seen = (set_up("npm install") / "node_modules/inhouse/seen").read_text()
    assert registry.host in seen
    assert not [secret for secret in (KEY, PASSWORD, LOGIN) if secret in seen]


@confined
def test_a_failed_setup_shows_no_password_and_is_tried_again(home, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:short@127.0.0.1/simple")
    command = 'echo "$PIP_INDEX_URL"; test -n "$ONLINE"; mkdir vendor'
    with pytest.raises(BadInput, match=r"gave: http://\*+127.0.0.1/simple"):
        set_up(command)
    monkeypatch.setenv("ONLINE", "1")
    assert (set_up(command, Bubblewrap(install_variables=("ONLINE",))) / "vendor").is_dir()


@confined
def test_what_the_settings_name_and_toolchains_in_home_are_read_only(home, monkeypatch):
    write(home / ".config/pip/pip.conf", f"[global]\nfind-links =\n  ~/wheels\n  file://{home}/more\n")
    write(home / ".cargo/credentials.toml", f'[registry]\ntoken = "{KEY}"\n[registries.own]\ntoken = "a-b"\n')
    for name in ("wheels/a.whl", "more/b.whl", "ca.pem", "node20/lib/cli", ".pyenv/versions/own"):
        write(home / name, "here\n")
    write(home / "node20/bin/node", f"#!/bin/sh\ncat {home}/node20/lib/cli\n", 0o755)
    monkeypatch.setenv("PATH", f"{home}/node20/bin:{os.environ['PATH']}")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(home / "ca.pem"))
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    read = 'node; cat ~/wheels/* ~/more/* "$NODE_EXTRA_CA_CERTS" ~/.pyenv/versions/own ~/.cargo/cred*'
    change = "touch ~/wheels/new ~/node20/lib/new ~/.pyenv/new || true"
    seen = (set_up(f"mkdir vendor; ({read}) > vendor/seen; {change}") / "vendor/seen").read_text()
    assert seen.startswith("here\n" * 5) and "[registries.own]" in seen and KEY not in seen
    assert not list(home.rglob("new"))


@confined
def test_links_that_setup_leaves_lead_to_nothing_of_the_users(home):
    with pytest.raises(BadInput, match="replaced the virtual environment's Python"):
        set_up(f'ln -sf {home}/notes "$VIRTUAL_ENV/bin/python"')
    write(home / "site-packages/app.py", "the user's")
    write(Path("project/app.py"), "")
    set_up(f'ln -s {home} "$VIRTUAL_ENV/lib/python9"')
    assert (home / "site-packages/app.py").exists()


def test_with_no_bubblewrap_setup_is_refused_unless_that_is_waived(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name == "bwrap" else which(name, **more)
    )
    command = "mkdir vendor; (env; cat ~/notes || true) > vendor/seen"
    with pytest.raises(BadInput, match=r"needs bubblewrap.* install .*unconfined_installs=true"):
        set_up(command, Host())
    seen = kept(set_up(command, Host(unconfined_installs=True)))
    assert "VIRTUAL_ENV=" in seen and KEY not in seen


def test_fetching_wheels_and_source_releases_runs_none_of_their_code(registry, home, monkeypatch):
    code = f"import os; os.system('touch {home}/ran')\n"
    (home / "wheels").mkdir()
    (home / "wheels/plain-1.0.tar.gz").write_bytes(tarball("plain-1.0", {"setup.py": code}))
    registry.add_python("eager", "eager-1.0-py3-none-any.whl", wheel("eager", **{"eager.pth": code}))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{USER}:{PASSWORD}@{registry.host}/simple")
    monkeypatch.setenv("UV_FIND_LINKS", str(home / "wheels"))
    assert list(set_up(None, Host(), ("eager",)).rglob("eager.*.pyc"))
    assert (source_release("plain", "1.0", None) / "setup.py").is_file()
    assert not (home / "ran").exists()


@confined
def test_a_swebench_recipe_is_installed_with_no_key(registry, home, monkeypatch):
    code = "import os, sys; open(sys.prefix + '/seen', 'w').write(repr(os.environ))\n"
    registry.add_python("eager", "eager-1.0-py3-none-any.whl", wheel("eager", **{"eager.pth": code}))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{USER}:{PASSWORD}@{registry.host}/simple")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    recipe = Recipe(
        repo="a/a",
        version="1",
        package="a",
        release="1",
        sha256="0" * 64,
        python=version,
        test="true",
        log_parser="a",
        requirements=("eager==1.0",),
    )
    seen = (toolchain(recipe).readable[0] / "seen").read_text()
    assert registry.host in seen and KEY not in seen and PASSWORD not in seen
