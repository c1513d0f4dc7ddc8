"""Teams of LLM agents that are safe to leave running.

Names load on first use, so the command line and the file parsers' subprocess pay only for what they touch.
Each export stands twice below: for type checkers, and for Python.
"""

from functools import partial
from typing import TYPE_CHECKING

from callboard import lazy

if TYPE_CHECKING:
    from callboard.adapters.journals.postgres import PostgresAgentPoolStore as PostgresAgentPoolStore
    from callboard.adapters.journals.sqlite import SqliteAgentPoolStore as SqliteAgentPoolStore
    from callboard.adapters.logs import EventLogger as EventLogger
    from callboard.adapters.mcp import McpServer as McpServer
    from callboard.adapters.mcp import load_mcp_servers as load_mcp_servers
    from callboard.adapters.providers import LlmConfig as LlmConfig
    from callboard.adapters.providers import create_client as create_client
    from callboard.adapters.traces import EventTracer as EventTracer
    from callboard.agent import Agent as Agent
    from callboard.cli.tui import watch as watch
    from callboard.core.context import ToolContext as ToolContext
    from callboard.core.function_tool import adapt_tool as adapt_tool
    from callboard.core.function_tool import define_tool as define_tool
    from callboard.core.function_tool import tool as tool
    from callboard.core.hooks import AfterToolCall as AfterToolCall
    from callboard.core.hooks import BeforeToolCall as BeforeToolCall
    from callboard.core.hooks import Continue as Continue
    from callboard.core.hooks import Hook as Hook
    from callboard.core.hooks import HookEvent as HookEvent
    from callboard.core.hooks import HookResult as HookResult
    from callboard.core.hooks import PlanSubmitted as PlanSubmitted
    from callboard.core.hooks import Reject as Reject
    from callboard.core.hooks import TaskCompleted as TaskCompleted
    from callboard.core.hooks import TaskCreated as TaskCreated
    from callboard.core.hooks import TeammateIdle as TeammateIdle
    from callboard.core.llm import LlmClient as LlmClient
    from callboard.core.llm import Price as Price
    from callboard.core.prompts import PromptBuilder as PromptBuilder
    from callboard.core.store import AgentPoolStore as AgentPoolStore
    from callboard.core.tool import Tool as Tool
    from callboard.core.tool import ToolRegistry as ToolRegistry
    from callboard.errors import CallboardError as CallboardError
    from callboard.errors import ConfigurationError as ConfigurationError
    from callboard.errors import ContextOverflow as ContextOverflow
    from callboard.errors import JournalError as JournalError
    from callboard.errors import ModelError as ModelError
    from callboard.errors import OutcomeUnknown as OutcomeUnknown
    from callboard.errors import Refusal as Refusal
    from callboard.errors import RunBusy as RunBusy
    from callboard.errors import RunConflict as RunConflict
    from callboard.errors import RunNotFound as RunNotFound
    from callboard.errors import RunSuspended as RunSuspended
    from callboard.messages.chat import ChatMessage as ChatMessage
    from callboard.messages.chat import Image as Image
    from callboard.messages.chat import ToolCall as ToolCall
    from callboard.messages.chat import ToolResult as ToolResult
    from callboard.messages.chat import Usage as Usage
    from callboard.messages.effects import Preparation as Preparation
    from callboard.messages.effects import ToolDefinition as ToolDefinition
    from callboard.messages.effects import ToolEffectDeclaration as ToolEffectDeclaration
    from callboard.messages.events import AgentEvent as AgentEvent
    from callboard.messages.policy import Policy as Policy
    from callboard.messages.policy import Rule as Rule
    from callboard.messages.results import RunResult as RunResult
    from callboard.messages.results import TaskResult as TaskResult
    from callboard.messages.tasks import Assignment as Assignment
    from callboard.messages.tasks import Budget as Budget
    from callboard.messages.tasks import Decision as Decision
    from callboard.messages.tasks import RateLimit as RateLimit
    from callboard.messages.tasks import Request as Request
    from callboard.messages.tasks import Retry as Retry
    from callboard.messages.tasks import Task as Task
    from callboard.pool import AgentPool as AgentPool
    from callboard.run import Run as Run
    from callboard.team import AgentTeam as AgentTeam
    from callboard.workers import WorkerPool as WorkerPool
else:
    _HOMES = {
        "adapters.journals.postgres": "PostgresAgentPoolStore",
        "adapters.journals.sqlite": "SqliteAgentPoolStore",
        "adapters.logs": "EventLogger",
        "adapters.mcp": "McpServer load_mcp_servers",
        "adapters.providers": "LlmConfig create_client",
        "adapters.traces": "EventTracer",
        "cli.tui": "watch",
        "core.context": "ToolContext",
        "core.function_tool": "adapt_tool define_tool tool",
        "core.hooks": "AfterToolCall BeforeToolCall Continue Hook HookEvent HookResult PlanSubmitted Reject "
        "TaskCompleted TaskCreated TeammateIdle",
        "core.llm": "LlmClient Price",
        "core.prompts": "PromptBuilder",
        "core.store": "AgentPoolStore",
        "core.tool": "Tool ToolRegistry",
        "errors": "CallboardError ConfigurationError ContextOverflow JournalError ModelError OutcomeUnknown "
        "Refusal RunBusy RunConflict RunNotFound RunSuspended",
        "messages.chat": "ChatMessage Image ToolCall ToolResult Usage",
        "messages.effects": "Preparation ToolDefinition ToolEffectDeclaration",
        "messages.events": "AgentEvent",
        "messages.policy": "Policy Rule",
        "messages.results": "RunResult TaskResult",
        "messages.tasks": "Assignment Budget Decision RateLimit Request Retry Task",
        "pool": "AgentPool",
        "run": "Run",
        # An agent needs the runtime, which had better load now than in the middle of an event loop.
        "team": "Agent AgentTeam",
        "workers": "WorkerPool",
    }
    __all__ = sorted(" ".join(_HOMES.values()).split())
    __getattr__ = partial(lazy.load, __name__, _HOMES)
    __dir__ = __all__.copy
