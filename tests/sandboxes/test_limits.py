"""Limits on memory, processes and file size in bubblewrap."""

import pytest

from context_trials import Layout
from context_trials.harness.core.content_hash import ContentHasher
from context_trials.harness.core.settings import fingerprint
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.docker import Docker

confined = pytest.mark.needs("bwrap")
HOLD = "(head -c 40M /dev/zero; sleep 20) | tail -c 40M"  # tail keeps all 40 MB until its input ends


def run(command, **limits):
    with Bubblewrap(**limits).open(Layout()) as workspace:
        return workspace.run(command, 15)


@confined
def test_memory_is_counted_over_all_that_a_command_starts():
    output = run(f"for i in 1 2 3 4; do (setsid bash -c '{HOLD}' &); done; sleep 20", memory="100m")
    assert output.killed == "killed for using more than 100m of memory (sandbox.memory)"


@confined
def test_processes_are_limited_even_for_root():
    output = run("for i in {1..30}; do sleep 20 & done; wait", processes=20)
    assert output.killed == "killed for having more than 20 processes and threads (sandbox.processes)"


@confined
@pytest.mark.parametrize("folder", [".", "/tmp", "/dev/shm"])
def test_a_file_is_limited_by_default_and_the_limit_cannot_be_raised(folder):
    assert run(f"truncate -s 3G {folder}/big").status == 0
    assert run(f"ulimit -f unlimited; truncate -s 5G {folder}/big").status != 0
    assert run(f"truncate -s 5G {folder}/big", file_size="6g").status == 0


@confined
def test_no_folder_holds_memory_of_its_own():
    assert run("touch /dev/big || touch /big").status != 0
    assert len(set(run("stat -c %d . /tmp /dev/shm").text.split())) == 1


@pytest.mark.needs("bwrap", "/usr/bin/node")
def test_address_space_that_is_only_reserved_does_not_count():
    script = "new WebAssembly.Memory({initial: 30000}); setTimeout(() => console.log('fine'), 600)"
    assert run(f'node -e "{script}"', memory="300m").text == "fine\n"


def test_only_a_changed_limit_makes_episodes_stale():
    # As release 0.2.0 gave them.
    assert [fingerprint(Bubblewrap()), ContentHasher()(Bubblewrap()), fingerprint(Docker())] == [
        "020f7b690ebcfff9a1e1",
        "158a43433e3d56ea3c8f",
        "4784180c43738e516b91",
    ]
    assert fingerprint(Bubblewrap(install_variables=("A",))) == fingerprint(Bubblewrap())
    assert fingerprint(Bubblewrap(memory="16g")) != fingerprint(Bubblewrap())
