"""Finding a program, and the environment to start it in."""

import os
import shutil
import sys
from pathlib import Path

WINDOWS = sys.platform == "win32"
HAS_SANDBOX = sys.platform == "linux"


def find_program(name: str, untrusted: Path | None = None) -> str | None:
    """A program on the PATH, but never one in a folder that an agent can write."""
    for folder in os.get_exec_path():
        # A name with a folder keeps Windows from looking in the current one first.
        found = shutil.which(os.path.join(folder, name + ".exe" * WINDOWS)) if os.path.isabs(folder) else None
        if found and not (untrusted and Path(found).is_relative_to(untrusted)):
            return found
    return None


def plain_environment() -> dict[str, str]:
    """The variables that programs need in order to run, and none that holds a key."""
    names = (
        "PATH HOME LANG LC_ALL LC_CTYPE TZ TMPDIR LD_LIBRARY_PATH XDG_CONFIG_HOME TESSDATA_PREFIX "
        "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERPROFILE APPDATA LOCALAPPDATA"
    )
    return {name: os.environ[name] for name in names.split() if name in os.environ}
