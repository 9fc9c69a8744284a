"""context-trials images"""

import argparse

from context_trials.harness.core.errors import BadInput, SandboxError
from context_trials.harness.core.notices import notify
from context_trials.harness.sandboxes.docker import engine, pulled_images


def main(arguments: argparse.Namespace) -> int:
    status = 0
    try:
        with engine() as client:
            images = list(pulled_images(client))
            for image in images:
                if not arguments.remove:
                    print(f"{image.name}  {image.size / 1e9:.1f} GB")
                    continue
                try:
                    client.images.remove(image.name)  # not forced, so one that a container uses stays
                except OSError as error:
                    notify(f"Kept {image.name}: {error}")
                    status = 1
                else:
                    image.record.unlink()
                    print(f"Removed {image.name}")
    except SandboxError as error:
        raise BadInput(str(error)) from None
    if not images:
        print("The engine has no image that context-trials pulled.")
    return status
