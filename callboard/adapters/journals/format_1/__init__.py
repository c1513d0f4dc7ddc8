"""The migration from journal format 1. No other code knows what that format was like.

A worker of the release that wrote it may still be connected. Each table that it could write to gets a trigger that
turns it away with `TURNED_AWAY`, which that release shows as the reason why it stopped.
"""

NEW_TABLES = ("labels", "wakings", "snapshots", "unobserved", "queue", "keys", "counters", "leases")
TURNED_AWAY = (
    "it was migrated to a newer format by a newer Callboard, which this version cannot write. "
    "Upgrade Callboard in this process"
)
