"""Format 1's workers held a lock on an empty SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path


def has_died(lock: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{lock.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error:
        return False
    return True
