"""Everything in the toolkit that differs between Linux and Windows."""

from callboard.toolkit.system.files import (
    CREATE,
    Folder,
    copy_rights,
    hold,
    odd_name,
    open_file,
    open_folder,
    sync_folder,
)
from callboard.toolkit.system.locks import try_lock
from callboard.toolkit.system.processes import end_tree, end_writers, limit_self
from callboard.toolkit.system.programs import HAS_SANDBOX, WINDOWS, find_program, plain_environment
from callboard.toolkit.system.state import locked, save, state_folder

__all__ = [
    "CREATE",
    "HAS_SANDBOX",
    "WINDOWS",
    "Folder",
    "copy_rights",
    "end_tree",
    "end_writers",
    "find_program",
    "hold",
    "limit_self",
    "locked",
    "odd_name",
    "open_file",
    "open_folder",
    "plain_environment",
    "save",
    "state_folder",
    "sync_folder",
    "try_lock",
]
