"""Reasoning that is bound to all that came before it.

Current Claude models refuse a request if the prompt, the tools or an earlier message has changed since a block of
reasoning in it was made. So each reply is stored with a digest of the request that it answered, and its reasoning goes
back only while the request still begins that way. The text, the calls and the results always go back.
"""

import hashlib

from callboard.adapters.providers.history import Content, History, Json, Said, to_bytes


def keep_valid_reasoning(history: History, tools: list[Json]) -> tuple[History, str]:
    """The history without the reasoning that no longer fits it, and the digest for the reply that comes next."""
    prefix = hashlib.sha256(to_bytes([history.system, tools]))

    def add(content: Content) -> None:
        prefix.update(to_bytes([content.text, content.is_error, len(content.images)]))
        for image in content.images:
            prefix.update(image.data)

    turns: list[Content | Said] = []
    for turn in history.turns:
        if isinstance(turn, Content):
            add(turn)
        else:
            if turn.bound_to and turn.bound_to != prefix.hexdigest()[:16]:
                turn = turn._replace(native=None)
            prefix.update(to_bytes([turn.text, bool(turn.native), [call[:3] for call in turn.calls]]))
            for call in turn.calls:
                add(call.result)
        turns.append(turn)
    return history._replace(turns=turns), prefix.hexdigest()[:16]
