"""The query that lists runs, in the SQL that SQLite and PostgreSQL share. A page is read from an index alone."""

from collections.abc import Callable

from callboard.core.ports.journal import Listing


def query(listing: Listing, prefix: str, slot: str, as_key: Callable[[str], str] = str) -> tuple[str, list[object]]:
    """`prefix` starts each table's name, and `slot` stands for a value."""
    team, statuses, labels, changed_before, after, limit = listing
    runs, tests, values = f"{prefix}runs", ["head > 0"], list[object]()
    source, order = f"{runs} AS run", "run.number"

    def require(test: str, *its_values: object) -> None:
        tests.append(test.replace("?", slot))
        values.extend(its_values)

    for place, label in enumerate(labels):
        if place:
            require(f"EXISTS (SELECT 1 FROM {prefix}labels WHERE label = ? AND number = run.number)", label)
        else:
            source, order = f"{prefix}labels AS item CROSS JOIN {source}", "item.number"
            require("item.number = run.number AND item.label = ?", label)
    if statuses is not None:
        require(f"status IN ({', '.join('?' * len(statuses))})", *statuses)
    if team is not None:
        # Beside a narrower test, `||` keeps the database from choosing the team's index.
        is_narrowed = statuses is not None or changed_before is not None
        require("team || '' = ?" if is_narrowed else "team = ?", as_key(team))
    if changed_before is not None:
        require("changed <= ?", changed_before)
        order = "changed"
    if after is not None:
        require(f"{order} < (SELECT number FROM {runs} WHERE id = ?)", as_key(after))
    page = "" if limit is None else f"LIMIT {int(limit)}"
    chosen = " AND ".join(tests)
    return f"SELECT id, team, status, pooled, summary FROM {source} WHERE {chosen} ORDER BY {order} DESC {page}", values
