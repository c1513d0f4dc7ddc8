"""What requests and responses hold. The OpenAPI description is made from these."""

import base64
import json
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator
from pydantic_core import from_json

from callboard import ConfigurationError, Decision, Request, Usage
from callboard.messages.results import RunSummary
from callboard.messages.tasks import Failure

LARGEST_METADATA = 16 * 1024


def check_storable(value: Any) -> None:
    """Python's parser takes more than JSON allows, and the journal could only keep that by changing it."""
    try:
        from_json(json.dumps(value, allow_nan=False))
    except (ValueError, RecursionError):
        raise ConfigurationError("The JSON holds NaN, infinity, half a surrogate pair or too deep a nesting") from None


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    """Every listing repeats a run's metadata."""
    if len(json.dumps(metadata)) > LARGEST_METADATA:
        raise ValueError(f"it holds {LARGEST_METADATA:,} bytes of JSON at most")
    return metadata


def _decoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("it is text in base64")
    return base64.b64decode("".join(text.split()), validate=True)


Segment = Annotated[str, AfterValidator(lambda escaped: unquote(escaped))]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _is_storable(cls, given: Any) -> Any:
        if isinstance(given, dict):
            check_storable(given)
        return given


class Upload(Body):
    name: str = Field(min_length=1, max_length=200)
    data: Annotated[bytes, PlainValidator(_decoded, json_schema_input_type=str)] = Field(description="In base64.")


class NewRun(Body):
    goal: str | None = None
    workflow: str | None = None
    arguments: dict[str, Any] = {}
    id: str | None = Field(default=None, description="Repeating a request with the same id starts nothing new.")
    metadata: Annotated[dict[str, Any], AfterValidator(_small)] = {}
    attachments: list[Upload] = Field(default=[], max_length=20)

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.goal is None) == (self.workflow is None) or (self.arguments and self.workflow is None):
            raise ValueError("give either a goal, or a workflow with its arguments")
        return self


class NewMessage(Body):
    text: str
    key: str | None = Field(default=None, description="A repeated key sends nothing.")
    supersede: bool = Field(default=False, description="First withdraw the run's open approvals and questions.")
    attachments: list[Upload] = Field(default=[], max_length=20)


class NewDecision(Body):
    decision: Literal["approve", "deny", "settle", "answer"]
    arguments: dict[str, Any] | None = Field(
        default=None, description="With approve: the call runs with these instead."
    )
    reason: str | None = Field(default=None, description="With deny: what the model is told.")
    value: Any = Field(default=None, description="With answer: the answer. With settle: the call's result.")

    @model_validator(mode="after")
    def _loses_nothing(self) -> Self:
        if self.arguments is not None and self.decision != "approve":
            raise ValueError("arguments go only with approve")
        if self.value is not None and self.decision not in ("answer", "settle"):
            raise ValueError("a value goes only with answer or settle")
        if self.decision == "answer" and "value" not in self.model_fields_set:
            raise ValueError("answer needs a value")
        return self


class NewSignal(Body):
    value: Any = None
    key: str | None = Field(default=None, description="A repeated key sends nothing.")


class Accepted(BaseModel):
    id: str = Field(description="The run's id.")


class Problem(BaseModel):
    detail: str


class Row(RunSummary):
    """A run in a list."""

    usage: Usage
    waiting: list[Request]
    error: Failure | None
    seq: int


class Rows(BaseModel):
    runs: list[Row]
    next: str | None = Field(description="Give this as `after` for the next page. Null on the last.")


class Change(BaseModel):
    run: Row
    decided: dict[str, Decision] = Field(description="By request, the decisions since the run's last change.")


class About(BaseModel):
    name: str
    agents: list[str]
    workflows: list[str]
    caller: str
    approves: bool
