"""What a provider's error means: whether to try again, and what to tell the user."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from callboard.adapters.credentials import hide
from callboard.adapters.providers.config import Server
from callboard.errors import ContextOverflow, ModelError

_MODEST_LIMIT = 4096
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) (is )?too long"
    r"|max(imum)? (context|prompt|model) length|exceed\w* [\w' ]{0,30}context (window|length|limit|size)"
    r"|context (window|length|size) (has been |is )?exceed|input token count.{0,30}exceeds"
    r"|reduce the length of the messages|exceeded model token limit|greater than the context length"
    r"|(input|prompt) (tokens?|length)\b.{0,40}\bexceeds? |too long to fit|context (the )?overflow"
    r"|too many (input |prompt )?tokens in|`inputs` (tokens \+|must have less)",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance|billing_(error|hard_limit|not_active)"
    r"|spend(ing)?[_ ]limit|your specified (\w+ )?API usage limits",
    re.IGNORECASE,
)


def failure(model: str, server: Server, body: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """The error for a response. A `status` of 200 means that the stream itself carried the failure."""
    whole = str(body)[:4000]
    said = " ".join(hide(_message(body), server.secrets).split())[:500].rstrip(".") or "no reason given"
    said = "".join(filter(str.isprintable, said))
    where = f"Model '{model}' at {server.address}"
    # Gemini words a limit for each minute as OpenAI does an empty account, and adds when to try again.
    spent = "exceeded your current quota" in whole and not re.search(r"retry|RESOURCE_EXHAUSTED|rate.limit", whole)
    if status == 402 or spent or _NO_CREDIT.search(whole):
        return ModelError(f"{where}: the account is out of credit ({said}). Add credit, or use another model.")
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        return ContextOverflow(f"{where}: the prompt does not fit its context ({said}).")
    if status == 200:
        return ModelError(f"{where} failed in the middle of its reply: {said}.", retryable=True, billed=True)
    if status in (401, 403):
        problem = "refused the key" if server.key else "needs a key"
        return ModelError(f"{where} {problem} (HTTP {status}: {said}). Check {server.key_variable} or api_key=.")
    if status == 404:
        pull = f", or run: ollama pull {model.partition(':')[2]}" if model.startswith("ollama:") else "."
        return ModelError(f"{where} was not found (HTTP 404: {said}). Check the model's name and base_url{pull}")
    if (status in (408, 409, 429) or status >= 500) and headers.get("x-should-retry") != "false":
        problem = "is over its rate limit" if status == 429 else "is unavailable"
        return ModelError(
            f"{where} {problem} (HTTP {status}: {said}).", retryable=True, retry_after=_retry_after(headers)
        )
    hint = " If it cannot see pictures, set vision=False." if re.search("image|vision", said, re.I) else ""
    return ModelError(f"{where} refused the request (HTTP {status}: {said}).{hint}")


def smaller_limit(error: ModelError, limit: int) -> int | None:
    """An output limit to try instead, if `limit` itself is more than the model can take."""
    text = str(error)
    if isinstance(error, ContextOverflow):
        window = re.search(r"context length is (\d+)", text)
        blamed = window and re.search(rf"(?<!length is )\b{limit}\b", text)
        return int(window[1]) // 4 if window and blamed and int(window[1]) < 2 * limit else None
    blamed = re.search(r"max_\w*tokens.{0,80}(too large|range|less than|at most|maximum|<=)", text, re.I)
    return _MODEST_LIMIT if blamed and limit > _MODEST_LIMIT else None


def _message(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict):
        return _message(body.get("error") or body.get("message") or body.get("detail") or str(body))
    return str(body or "")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "")):
            return float(value) / unit
    date = parsedate_tz(value)
    return max(0.0, mktime_tz(date) - time.time()) if date else None
