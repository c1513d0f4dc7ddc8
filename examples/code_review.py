"""Two specialists review the working tree's changes and an editor merges what they find.

python examples/code_review.py REPOSITORY --model anthropic:NAME
"""

import argparse
import re
from pathlib import Path

from callboard import Agent, AgentTeam, Hook, PromptBuilder, Reject, Task, TaskCompleted
from callboard.toolkit import build_tools

CLEAN = "No findings."


class ReviewPrompts(PromptBuilder):
    def build_system_prompt(self, task, source_root, work_dir):
        rules = f"Write one finding a line, as path:line: what is wrong. If there is none, reply '{CLEAN}'"
        return f"{super().build_system_prompt(task, source_root, work_dir)}\n\n{rules}"


class CiteRealLines(Hook):
    """Sends back a review whose findings point at no line, or at one that does not exist."""

    def __init__(self, repository):
        self.repository = repository

    def on_event(self, event):
        if not isinstance(event, TaskCompleted) or event.output.strip() == CLEAN:
            return None
        cited = re.findall(r"([\w./-]+):(\d+)", event.output)
        if not cited:
            return Reject("Give path:line for each finding.")
        for name, line in cited:
            file = (self.repository / name).resolve()
            inside = file.is_relative_to(self.repository) and file.is_file()
            if not inside or not 0 < int(line) <= len(file.read_bytes().splitlines()):
                return Reject(f"{name}:{line} does not exist. Read the file and correct it.")
        return None


def review(repository, model):
    tools = build_tools(repository, ["git_diff", "read"])
    team = AgentTeam(
        [
            Agent("editor", instructions="Merge the reviews. Drop repeats, worst first.", teamwork=[]),
            Agent("bugs", instructions="You look for logic errors.", tools=tools, teamwork=[]),
            Agent("security", instructions="You look for security holes.", tools=tools, teamwork=[]),
        ],
        model=model,
        work_dir=repository,
        prompt_builder=ReviewPrompts(),
        hooks=[CiteRealLines(repository)],
    )
    reviews = [Task(id=name, title="Review what git_diff shows", assignee=name) for name in ("bugs", "security")]
    merge = Task(title="Write the review", assignee="editor", depends_on=["bugs", "security"])
    return team.run_sync(tasks=[*reviews, merge])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=lambda name: Path(name).resolve())
    parser.add_argument("--model", help="by default CALLBOARD_MODEL")
    result = review(**vars(parser.parse_args()))
    print(result.output or result.error.message)
    raise SystemExit(result.status != "completed")
