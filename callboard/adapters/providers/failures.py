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
_STATUS_OF_CODE = {
    r"rate.?limit|throttl|too.?many.?requests|resource.?exhausted": 429,
    r"overload|unavailable": 529,
    r"tool_use_failed|server_error|api_error": 500,
    r"authentication|permission": 401,
    r"invalid|validation|policy|mismatch|image|content_filter": 400,
}
"""The HTTP status that an error inside a stream stands for, by its code or type."""
_REASONING = re.compile(
    r"invalid .?(signature|data).? in .?(redacted_)?thinking|bound to a different conversation"
    r"|thinking.{0,40} blocks? .{0,60}cannot be modified|invalid_encrypted_content"
    r"|encrypted.content.{0,200}could not be (verified|decrypted)|(corrupted|invalid) thought.signature"
    r"|thought.signature is not valid|without its required .{0,20}item|item with id .rs_"
    r"|reasoning(_content|_details)?\W+(is unsupported|extra inputs)",
    re.IGNORECASE,
)
_PICTURE = re.compile(r"(?<![a-z])(images?|vision|multimodal)(?![a-z])", re.IGNORECASE)
_CANNOT_SEE = re.compile(r"support image input|image input is not supported", re.IGNORECASE)
"""OpenRouter says so with a 404, and llama.cpp with a 500."""
_ABOUT_A_TOOL = re.compile(r"\btools[.\[]\d|schema for function", re.IGNORECASE)
"""Such a complaint may quote a tool or an argument that is named for images."""
_TOKENS_A_MINUTE = re.compile(r"too large.{0,200}tokens per min.{0,20}Limit (\d+), Requested", re.IGNORECASE)
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def failure(model: str, server: Server, body: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """The error for a response. A `status` of 200 means that the stream itself carried the failure."""
    whole = str(body)[:4000]
    said = " ".join(hide(_message(body), server.secrets).split())[:500].rstrip(".") or "no reason given"
    said = "".join(filter(str.isprintable, said))
    where, why = f"Model '{model}' at {server.address}", said if status == 200 else f"HTTP {status}: {said}"
    status = _status_in(body) if status == 200 else status
    # Gemini words a limit for each minute as OpenAI does an empty account, and adds when to try again.
    spent = "exceeded your current quota" in whole and not re.search(r"retry|RESOURCE_EXHAUSTED|rate.limit", whole)
    if status == 402 or spent or _NO_CREDIT.search(whole):
        return ModelError(f"{where}: the account is out of credit ({said}). Add credit, or use another model.")
    if _TOKENS_A_MINUTE.search(whole):  # No wait helps, but a shorter prompt or a lower output limit does.
        return ContextOverflow(f"{where}: the request is larger than the account's limit for a minute ({said}).")
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        return ContextOverflow(f"{where}: the prompt does not fit its context ({said}).")
    refused = f"{where} refused the request ({why})."
    for_a_picture = ModelError(f"{refused} If it cannot see pictures, set vision=False.", reason="picture")
    if _CANNOT_SEE.search(said):
        return for_a_picture
    if status == 200:
        return ModelError(f"{where} failed in the middle of its reply: {said}.", retryable=True)
    if status in (401, 403):
        if server.signs_in:
            return ModelError(f"{where} refused the credentials ({why}). Check that they may use this model.")
        problem = "refused the key" if server.key else "needs a key"
        return ModelError(f"{where} {problem} ({why}). Check {server.key_variable} or api_key=.")
    if status == 404 and not _REASONING.search(whole):
        pull = f", or run: ollama pull {model.partition(':')[2]}" if model.startswith("ollama:") else "."
        return ModelError(f"{where} was not found ({why}). Check the model's name and base_url{pull}")
    if (status in (408, 409, 429) or status >= 500) and headers.get("x-should-retry") != "false":
        return ModelError(
            f"{where} {'is over its rate limit' if status == 429 else 'is unavailable'} ({why}).",
            retryable=True,
            retry_after=_retry_after(headers, said),
            reason="rate_limit" if status == 429 else "overload" if status in (503, 529) else None,
        )
    if _REASONING.search(whole):
        return ModelError(refused, reason="reasoning")
    if _PICTURE.search(re.sub(re.escape(model.partition(":")[2]), "", whole)) and not _ABOUT_A_TOOL.search(whole):
        return for_a_picture
    return ModelError(refused + (" Name it with 'openai:'." if "/v1/responses" in said else ""))


def smaller_limit(error: ModelError, limit: int) -> int | None:
    """An output limit to try instead, if `limit` itself is more than the model or the account can take."""
    text = str(error)
    if allowed := _TOKENS_A_MINUTE.search(text):
        return int(allowed[1]) // 4 if int(allowed[1]) // 4 < limit else None
    if isinstance(error, ContextOverflow):
        # Beside a prompt that would fit alone, the limit takes no more than a quarter of the context.
        window = re.search(r"context length is (\d+)|context limit: \d+ \+ \d+ > (\d+)", text)
        size = int(window[1] or window[2]) if window else 0
        blamed = re.search(rf"(?<!length is )\b{limit}\b", text)
        return size // 4 if blamed and 0 < size // 4 < limit else None
    if not (blamed := re.search(r"max_\w*tokens.{0,80}(too large|range|less than|at most|maximum|<=).*", text, re.I)):
        return None
    stated = [number for number in map(int, re.findall(r"\b\d{4,6}\b", blamed[0])) if number < limit]
    return max(stated, default=_MODEST_LIMIT if limit > _MODEST_LIMIT else None)


def _status_in(body: Any) -> int:
    error = body.get("error") or body if isinstance(body, dict) else None
    if not isinstance(error, dict):
        return 200
    codes = [str(error.get(name)) for name in ("code", "status", "type")]
    if re.fullmatch(r"[45]\d\d", codes[0]):
        return int(codes[0])
    return next((n for code in codes for words, n in _STATUS_OF_CODE.items() if re.search(words, code, re.I)), 200)


def _message(body: Any) -> str:
    match body:
        case [first, *_]:
            return _message(first)
        case {"message": message, "metadata": {"raw": raw}}:  # OpenRouter passes on what its own provider said.
            return f"{message}: {_message(raw)}"
        case dict():
            return _message(body.get("error") or body.get("message") or body.get("detail") or str(body))
    return str(body or "")


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "")):
            return float(value) / unit
    if date := parsedate_tz(value):
        return max(0.0, mktime_tz(date) - time.time())
    if wait := _WAIT.search(said):
        return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+) ?(ms|[hms])", wait[1].lower()))
    return None
