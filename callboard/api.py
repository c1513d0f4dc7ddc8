"""The names that `callboard` exports, but for the adapters'."""

from callboard.agent import Agent
from callboard.core.context import ToolContext
from callboard.core.function_tool import adapt_tool, define_tool, tool
from callboard.core.hooks import (
    AfterToolCall,
    BeforeToolCall,
    Continue,
    Hook,
    HookEvent,
    HookResult,
    PlanSubmitted,
    Reject,
    TaskCompleted,
    TaskCreated,
    TeammateIdle,
)
from callboard.core.llm import LlmClient, Price
from callboard.core.prompts import PromptBuilder
from callboard.core.store import AgentPoolStore
from callboard.core.tool import Tool, ToolRegistry
from callboard.errors import (
    CallboardError,
    ConfigurationError,
    ContextOverflow,
    JournalError,
    ModelError,
    OutcomeUnknown,
    Refusal,
    RunBusy,
    RunConflict,
    RunNotFound,
    RunSuspended,
    WaitTimeout,
)
from callboard.messages.chat import ChatMessage, Image, ToolCall, ToolResult, Usage
from callboard.messages.effects import Preparation, ToolDefinition, ToolEffectDeclaration
from callboard.messages.events import AgentEvent
from callboard.messages.policy import Policy, Rule
from callboard.messages.results import RunResult, TaskResult
from callboard.messages.tasks import Assignment, Budget, Decision, RateLimit, Request, Retry, Task
from callboard.pool import AgentPool
from callboard.run import Run
from callboard.team import AgentTeam

__all__ = [
    "AfterToolCall",
    "Agent",
    "AgentEvent",
    "AgentPool",
    "AgentPoolStore",
    "AgentTeam",
    "Assignment",
    "BeforeToolCall",
    "Budget",
    "CallboardError",
    "ChatMessage",
    "ConfigurationError",
    "ContextOverflow",
    "Continue",
    "Decision",
    "Hook",
    "HookEvent",
    "HookResult",
    "Image",
    "JournalError",
    "LlmClient",
    "ModelError",
    "OutcomeUnknown",
    "PlanSubmitted",
    "Policy",
    "Preparation",
    "Price",
    "PromptBuilder",
    "RateLimit",
    "Refusal",
    "Reject",
    "Request",
    "Retry",
    "Rule",
    "Run",
    "RunBusy",
    "RunConflict",
    "RunNotFound",
    "RunResult",
    "RunSuspended",
    "Task",
    "TaskCompleted",
    "TaskCreated",
    "TaskResult",
    "TeammateIdle",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolDefinition",
    "ToolEffectDeclaration",
    "ToolRegistry",
    "ToolResult",
    "Usage",
    "WaitTimeout",
    "adapt_tool",
    "define_tool",
    "tool",
]  # fmt: skip
