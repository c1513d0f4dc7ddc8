"""The queue of submitted runs in PostgreSQL. A claim skips the entries that another has locked."""

from callboard.adapters.journals.postgres.schema import CURRENT
from callboard.core.ports.journal import CLAIM_HOLDS

NOW = "extract(epoch FROM statement_timestamp())::float8"
FREE = f"""team = %(team)s AND abs({NOW} - taken) > {CLAIM_HOLDS} AND run_id = coalesce(%(only)s, run_id)
    AND run_id <> ALL(%(skip)s::text[]) AND {CURRENT}"""
ALARM = "kind = 'alarm' AND priority = 0 AND running = 0"
# A claim is only a hint to other workers, so it need not wait for the disk. A key that it takes is flushed with the
# commit that starts the run's task.
CLAIM = f"""SET LOCAL synchronous_commit = off;
    WITH ready AS (SELECT run_id, kind, name, key, priority, running, due FROM callboard_queue AS entry
            WHERE kind = 'ready' AND {FREE} AND name = ANY(%(roles)s::text[]) AND (key IS NULL OR NOT EXISTS (
                SELECT FROM callboard_keys WHERE (team, key) = (entry.team, entry.key) AND run_id <> entry.run_id))
            ORDER BY priority DESC, running, due LIMIT %(ready)s FOR UPDATE SKIP LOCKED),
        keyed AS (INSERT INTO callboard_keys SELECT DISTINCT ON (key) %(team)s, key, run_id FROM ready
            WHERE key IS NOT NULL ORDER BY key, priority DESC, running, due
            ON CONFLICT (team, key) DO UPDATE SET key = excluded.key WHERE callboard_keys.run_id = excluded.run_id
            RETURNING run_id),
        rung AS (SELECT run_id, kind, name FROM callboard_queue WHERE {ALARM} AND due <= {NOW} AND {FREE}
            ORDER BY due LIMIT %(alarms)s FOR UPDATE SKIP LOCKED),
        misdated AS (SELECT run_id, kind, name FROM callboard_queue WHERE made > {NOW} + 1 AND kind = 'alarm' AND {FREE}
            ORDER BY made LIMIT %(alarms)s FOR UPDATE SKIP LOCKED),
        chosen AS (SELECT run_id, kind, name FROM ready WHERE key IS NULL OR run_id IN (TABLE keyed)
            UNION TABLE rung UNION TABLE misdated),
        marked AS (UPDATE callboard_queue AS entry SET taken = {NOW} FROM chosen
            WHERE (entry.run_id, entry.kind, entry.name) = (chosen.run_id, chosen.kind, chosen.name) RETURNING entry.*)
    SELECT kind, run_id, priority, running, due FROM marked
    UNION ALL SELECT 'next', '', 0, 0, min(due) - {NOW} FROM callboard_queue
        WHERE team = %(team)s AND {ALARM} AND due > {NOW}
    ORDER BY priority DESC, running, due"""
REPLACE = """DELETE FROM callboard_queue WHERE run_id = ANY(%(requeued)s::text[]);
    DELETE FROM callboard_keys WHERE run_id = ANY(%(ended)s::text[]);
    INSERT INTO callboard_queue SELECT *, %(now)s, 0 FROM json_to_recordset(%(entries)s)
        AS (run text, team text, kind text, name text, due float8, priority integer, running integer, key text)"""
ABANDONED = "SELECT run_id, name FROM callboard_queue WHERE team = %s AND kind = 'held' AND name <> ALL(%s::text[])"
