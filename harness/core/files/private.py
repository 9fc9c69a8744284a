"""What we record holds the user's code and conversations, so it is the owner's alone to read.

Each file and folder gets its mode as it is made. A umask would also change workspaces and the user's files.
"""

import stat
from contextlib import suppress
from pathlib import Path

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def make_folder(path: Path) -> None:
    """Its parents get the usual mode. A folder that exists is left as it is, since it may be the user's."""
    path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)


def restrict(path: Path) -> None:
    """Close a file or folder of ours, such as one that an earlier release made, to other users."""
    # Only its owner may change it, and some file systems have no modes.
    with suppress(OSError):
        mode = path.stat().st_mode
        if mode & 0o077 and not mode & stat.S_ISVTX:  # a sticky folder, such as /tmp, is everyone's
            path.chmod(stat.S_IMODE(mode) & ~0o077)
