"""What to do about a call that was interrupted, a model that failed, and code that changed."""

from collections.abc import Mapping, Sequence

from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.errors import ModelError
from callboard.messages import events as ev
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Retry

WAY_ON = "Restore the code, or resume with accept_changes=True (--accept-changes)."


def may_rerun(intent: ev.ToolCallStarted, tool: ToolDefinition) -> bool:
    """A call runs again unasked only if that was safe when it started and is safe by today's code."""
    was_safe = intent.operations == ("read",) or intent.idempotent
    return was_safe and (tool.effects.read_only or tool.idempotent)


def retry_wait(error: ModelError, failures: int, retry: Retry, jitter: float) -> float | None:
    """Seconds until the next try after `failures` in a row, or None if there is no point. Jitter is 0 to 1."""
    if not error.retryable or (error.retry_after or 0) > retry.longest_retry_after:
        return None
    backoff = min(retry.longest_wait, retry.first_wait * 2.0 ** min(failures - 1, 30))
    return max(error.retry_after or 0, backoff * (1 + jitter) / 2)


def changes(recorded: Sequence[ToolDefinition], present: Mapping[str, ToolDefinition]) -> list[str]:
    """How today's tools differ from a conversation's, in the ways that matter to its calls."""
    found = []
    for old in recorded:
        new = present.get(old.name)
        if new is None:
            found.append(f"the tool '{old.name}' is gone")
            continue
        if (old.effects, old.idempotent) != (new.effects, new.idempotent):
            found.append(f"the effects of '{old.name}' changed from {_effects(old)} to {_effects(new)}")
        # A newer Callboard's own tools still take the old arguments, so an upgrade strands no run.
        ours = old.name in BUILT_IN_NAMES and old.name != "final_answer"
        if not ours and old.parameters != new.parameters and _shape(old.parameters) != _shape(new.parameters):
            before, after = (_shape(tool.parameters.get("properties", {})) for tool in (old, new))
            assert isinstance(before, dict) and isinstance(after, dict)
            names = sorted(name for name in before | after if before.get(name) != after.get(name))
            found.append(f"the schema of '{old.name}' changed ({', '.join(names) or 'outside its properties'})")
    return found


def _effects(tool: ToolDefinition) -> str:
    effects = tool.effects
    marks = {
        "reversible": effects.reversible,
        "idempotent": tool.idempotent,
        f"paths={','.join(effects.paths)}": effects.paths,
        f"urls={','.join(effects.urls)}": effects.urls,
        f"command={effects.command}": effects.command,
    }
    return f"[{', '.join([*effects.operations, *(mark for mark, on in marks.items() if on)])}]"


def _shape(schema: object) -> object:
    """A schema without its prose."""
    if isinstance(schema, dict):
        prose = ("description", "title")
        return {key: _shape(value) for key, value in schema.items() if not (key in prose and isinstance(value, str))}
    return [_shape(item) for item in schema] if isinstance(schema, list) else schema
