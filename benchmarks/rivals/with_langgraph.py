"""LangGraph, the quickest of those that commit before and after each tool.

It is set up at its best: checkpoints hold only new messages, and the model's node skips LangChain's chat model layer.
"""

from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer as add_new
from langgraph.prebuilt import ToolNode

Chat = TypedDict("Chat", {"messages": Annotated[list, DeltaChannel(add_new)]})  # noqa: UP013


@asynccontextmanager
async def agent(script, journal):
    async def think(chat):
        newest = chat["messages"][-1]
        step = await script.model(newest.content if newest.type == "tool" else None)
        calls = [{"id": step.id, "name": "add", "args": step.args}] if step else []
        return {"messages": [AIMessage("" if calls else "done", tool_calls=calls)]}

    async def where_next(chat):
        return "act" if chat["messages"][-1].tool_calls else END

    loop = StateGraph(Chat)
    loop.add_node("think", think)
    loop.add_node("act", ToolNode([script.tool()]))
    loop.add_edge(START, "think")
    loop.add_edge("act", "think")
    loop.add_conditional_edges("think", where_next)
    async with AsyncSqliteSaver.from_conn_string(str(journal)) as checkpoints:
        graph = loop.compile(checkpointer=checkpoints)

        async def run(name):
            settings = {"configurable": {"thread_id": name}, "recursion_limit": 10**6}
            chat = await graph.ainvoke({"messages": [HumanMessage("count")]}, settings, durability="sync")
            return chat["messages"][-1].content

        yield run
