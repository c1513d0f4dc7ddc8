"""Run the jobs of `jobs.py` on a model and report each one's success, turns, tokens and run id.

    python benchmarks/job_suite.py --model NAME --base-url http://localhost:11434/v1 --ollama agent team pydantic-ai

Every contender speaks Chat Completions to the same server, with the same sampling and limits, and gets the same text
out of a file. Callboard's runs are journaled in OUT/journal.db, and the peer's transcripts are beside its folders.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from jobs import generate

from callboard import Agent, AgentTeam, Budget, CallboardError, create_client
from callboard.toolkit import BoundedWorkspace, build_tools

TURNS, MAX_TOKENS, TEMPERATURE = 20, 400, 0
INSTRUCTIONS = "You work on the files in a folder."


async def callboard(job, folder, options, teammates, small_model=False):
    tools = build_tools(folder, ["ls", "read", "write", "edit"])
    shared = {"instructions": INSTRUCTIONS, "tools": tools}
    agents = [Agent("lead", output=job.output, teamwork=["tasks"] if teammates else [], **shared)]
    agents += [Agent(name, description="reads and writes files", teamwork=[], **shared) for name in teammates]
    return await run_team(agents, goal_of(job, folder), job, options, small_model)


def goal_of(job, folder):
    """Every contender is told which files there are."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return f"{job.goal}\nThe folder holds: {', '.join(names)}"


async def run_team(agents, goal, job, options, small_model=False):
    settings = {"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS, "small_model": small_model}
    model = create_client(f"openai-chat:{options.model}", base_url=options.base_url, **settings)
    team = AgentTeam(agents, model=model, journal=options.out / "journal.db", concurrency=options.concurrency)
    result = await team.run(goal, budget=Budget(turns=TURNS))
    if result.error:
        print(f"{job.name}: {result.error.message}"[:200], file=sys.stderr)
    return result.output, result.usage.turns, result.usage.total_tokens, result.id


async def pydantic_ai(job, folder, options):
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    # Ollama ignores the output limit unless it is spelt as this provider spells it.
    provider = (OllamaProvider if options.ollama else OpenAIProvider)(
        base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none")
    )
    agent = pydantic_ai.Agent(
        OpenAIChatModel(options.model, provider=provider),
        instructions=INSTRUCTIONS,
        output_type=job.output or str,
        model_settings={"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS},
        retries=5,
    )
    workspace = BoundedWorkspace(folder)

    async def attempt(work):
        try:
            return await work
        except CallboardError as error:
            # Only the first sentence: the hints that follow it are Callboard's to get credit for.
            raise pydantic_ai.ModelRetry(str(error).partition(". ")[0]) from None

    @agent.tool_plain
    async def list_files(path: str = ".") -> list[str]:
        """List a folder."""
        return [entry.name + "/" * entry.is_folder for entry in await attempt(workspace.ls(path))]

    @agent.tool_plain
    async def read_file(path: str) -> str:
        """Read a text, PDF or spreadsheet file."""
        return (await attempt(workspace.read(path))).text

    @agent.tool_plain
    async def write_file(path: str, content: str) -> str:
        """Write a file."""
        await attempt(workspace.write(path, content, overwrite=True))
        return "Written."

    @agent.tool_plain
    async def edit_file(path: str, old: str, new: str) -> str:
        """Replace text in a file."""
        await attempt(workspace.edit(path, old=old, new=new))
        return "Edited."

    usage, limits = pydantic_ai.RunUsage(), pydantic_ai.UsageLimits(request_limit=TURNS)
    with pydantic_ai.capture_run_messages() as messages:
        try:
            answer = (await agent.run(goal_of(job, folder), usage=usage, usage_limits=limits)).output
        except pydantic_ai.AgentRunError as error:
            print(f"{job.name}: {error}"[:200], file=sys.stderr)
            answer = None
    folder.with_suffix(".json").write_bytes(pydantic_ai.ModelMessagesTypeAdapter.dump_json(messages, indent=1))
    return answer, usage.requests, usage.total_tokens, f"{folder.name}.json"


async def no_tools(job, folder, options):
    """A control for the questions: all of a job's files are in the prompt. It cannot write or edit."""
    workspace = BoundedWorkspace(folder)
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    files = [f"Contents of {path}:\n{(await workspace.read(path)).text.strip()}" for path in paths]
    return await run_team([Agent("lead", output=job.output)], "\n\n".join([*files, job.goal]), job, options)


CONTENDERS = {
    "agent": lambda *given: callboard(*given, []),
    "small": lambda *given: callboard(*given, [], small_model=True),
    "team": lambda *given: callboard(*given, ["first", "second"]),
    "pydantic-ai": pydantic_ai,
    "no-tools": no_tools,
}


async def main(options):
    print(f"Files and journal: {options.out}")
    for name in options.contenders:
        print(f"\n| {name}, seed {options.seed} | Passed | Turns | Tokens | Seconds | Run |\n|---|---|---|---|---|---|")
        root, rows = options.out / f"{name}-{options.seed}", []
        for job in generate(options.seed, root):
            if job.name.startswith(tuple(options.only)):
                start = time.monotonic()
                answer, turns, tokens, run = await CONTENDERS[name](job, root / job.name, options)
                rows.append((passed := job.passes(answer, root / job.name), turns, tokens))
                cells = [job.name, "yes" if passed else "no", turns, tokens, round(time.monotonic() - start), run]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
        passed, turns, tokens = (sum(row[column] for row in rows) for column in range(3))
        print(f"| all | {passed} of {len(rows)} | {turns} | {tokens} | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--model", required=True, help="the model's name on the server")
    parser.add_argument("--base-url", help="by default OpenAI's")
    parser.add_argument("--ollama", action="store_true", help="the server is Ollama, which the peer must be told")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], metavar="JOB", help="jobs whose names start so")
    parser.add_argument("--concurrency", type=int, default=1, help="teammates at work at once")
    parser.add_argument("--out", type=Path, help="a new folder; by default a temporary one that is kept")
    chosen = parser.parse_args()
    chosen.out = chosen.out or Path(tempfile.mkdtemp(prefix="callboard-jobs-"))
    asyncio.run(main(chosen))
