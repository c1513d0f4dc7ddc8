"""How today's tools differ from those that a task began with."""

from collections.abc import Mapping, Sequence

from callboard.core.tools.contract import RESERVED_NAMES
from callboard.messages.effects import ToolDefinition

WAY_ON = "Restore the code, or resume with accept_changes=True (--accept-changes)."


def changes(recorded: Sequence[ToolDefinition], present: Mapping[str, ToolDefinition]) -> list[str]:
    """Only the differences that matter to the task's calls."""
    found = []
    for old in recorded:
        new = present.get(old.name)
        if new is None:
            found.append(f"the tool '{old.name}' is gone")
            continue
        if (old.effects, old.idempotent) != (new.effects, new.idempotent):
            found.append(f"the effects of '{old.name}' changed from {_effects(old)} to {_effects(new)}")
        # A newer Callboard's own tools still take the old arguments, so an upgrade strands no run.
        # The schema of `final_answer` comes from the team's code.
        ours = old.name in RESERVED_NAMES and old.name != "final_answer"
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
