"""Commands run straight on this machine. This protects nothing.

A command can read and change all that the user can, and reach the network. It only starts in the
workspace, without the user's environment variables.
"""

import os
from dataclasses import field

from context_trials.harness.core.process import Output, run_process
from context_trials.harness.core.settings import INCIDENTAL, settings
from context_trials.harness.core.workspace import Sandbox, Workspace


@settings
class Host(Sandbox):
    stored_as = "Host"
    # An install runs in bubblewrap even here. This lets it run without, where that is not to be had.
    unconfined_installs: bool = field(default=False, metadata=INCIDENTAL)

    @property
    def search_path(self) -> str:
        return os.environ.get("PATH", os.defpath)

    def run(self, command: str, workspace: Workspace, timeout: float) -> Output:
        env = self.variables(self.search_path, str(workspace.scratch))
        return run_process(workspace.shell(command), workspace.root, env, timeout)
