"""Whether the options stored with a run may be used again.

They can name code to import, servers to start and an address for the model, and a journal can come from anyone,
as in a cloned repository. So they are signed with a key that only this account has, outside the workspace.
"""

import contextlib
import hmac
import json
import os
import secrets
import shlex
import tempfile
from dataclasses import replace
from typing import Any

from callboard.errors import ConfigurationError
from callboard.hosts.cli import terminal
from callboard.hosts.cli.launch import Launch
from callboard.toolkit.system import state_folder

FLAGS = {
    "spec": "",
    "scripts": "--tools",
    "mcp": "--mcp",
    "skills": "--skills",
    "base_url": "--base-url",
    "mode": "--mode",
    "network": "--network",
    "allow": "--allow",
}
"""The options that run code, redirect the model or loosen the policy."""
STRICTEST = {"mode": "ask", "network": "deny"}


def signed(launch: Launch) -> Launch:
    return replace(launch, proof=_signature(replace(launch, proof=None).given()))


def confirm(run_id: str, stored: Launch, given: Launch) -> None:
    """Return if this account chose the stored options, names them again or accepts them now. Otherwise raise."""
    used = {name: value for name, value in given.over(stored).given().items() if name not in given.given()}
    risky = {name: used[name] for name in FLAGS if name in used and used[name] != STRICTEST.get(name)}
    # In another folder, the same relative path is another file.
    same_files = stored.folder == given.folder or not risky.keys() & {"mcp", "scripts", "skills"}
    if not risky or (stored.proof and stored.proof == signed(stored).proof and same_files):
        return
    acceptance = _signature([run_id, given.folder, stored.given()])
    if acceptance and (state_folder() / acceptance).exists():
        return
    if os.environ.get("CALLBOARD_TRUST_RUN") != run_id:
        problem = f"Nothing shows that you started run '{run_id}' here. It would go on with: {_as_typed(risky)}"
        if not terminal.is_interactive():
            raise ConfigurationError(
                f"{problem}\nIf you trust that, give those options again, answer on a terminal, "
                f"or set CALLBOARD_TRUST_RUN={shlex.quote(run_id)}."
            )
        terminal.say(problem)
        terminal.confirm("Use these options?")
    if acceptance:
        with contextlib.suppress(OSError):
            (state_folder() / acceptance).touch()


def _as_typed(options: dict[str, Any]) -> str:
    lists = ((name, value if isinstance(value, list) else [value]) for name, value in options.items())
    words = (word for name, values in lists for value in values for word in (FLAGS[name], str(value)))
    return terminal.safe(shlex.join(filter(None, words))).replace("\n", "\\n")


def _signature(value: object) -> str | None:
    """None where this account has no place to keep a key."""
    try:
        return hmac.digest(_key(), json.dumps(value, sort_keys=True).encode(), "sha256").hex()
    except (OSError, RuntimeError):
        return None


def _key() -> bytes:
    file = state_folder() / "launch.key"
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A link appears whole or not at all, so commands that start together all get the same key.
        with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, contextlib.suppress(FileExistsError):
            draft.write(secrets.token_bytes(32))
            os.fsync(draft.fileno())
            os.link(draft.name, file)
    return file.read_bytes()
