"""Remove what other people's code has made."""

import os
import subprocess
from pathlib import Path


def remove_path(path: Path) -> None:
    """Whatever an agent left there. `shutil.rmtree` fails on folders that are locked or nested very deep."""
    if path.is_dir() and not path.is_symlink():
        script = 'rm -rf -- "$0" || { chmod -R u+rwX "$0"; rm -rf -- "$0"; }'
        subprocess.run(
            ["/bin/sh", "-c", script, path.absolute()], env={"PATH": os.defpath}, capture_output=True
        )
    else:
        path.unlink(missing_ok=True)
