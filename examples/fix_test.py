"""A team fixes a failing test in a git repository: search, edit, test in the sandbox, diff.

python examples/fix_test.py REPOSITORY --test "python3 -m unittest" --model anthropic:NAME

To take its edits back, run `callboard undo RUN` in the repository.
"""

import argparse
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, Policy, Rule, Task
from callboard.toolkit import build_tools


def fix(repository, test, model):
    team = AgentTeam(
        [
            Agent("finder", tools=build_tools(repository, ["bash", "grep", "read"]), teamwork=[]),
            Agent("fixer", tools=build_tools(repository, ["read", "edit", "bash", "git_diff"]), teamwork=[]),
        ],
        model=model,
        journal=repository / ".callboard" / "journal.db",
        work_dir=repository,
        # Edits and the test command run unasked. Any other command is refused.
        policy=Policy(allow=[Rule(tool="bash", command=test)], unattended="deny"),
        budget=Budget(turns=40),
    )
    find = f"Run `{test}`, find the code at fault, and say where it is and why."
    mend = f"Fix the code, not the test. Run `{test}` until it passes, then reply with the git diff."
    return team.run_sync(
        tasks=[
            Task(id="find", title="Find the fault", description=find, assignee="finder"),
            Task(id="fix", title="Fix it", description=mend, assignee="fixer", depends_on=["find"]),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=lambda name: Path(name).resolve())
    parser.add_argument("--test", default="pytest -q")
    parser.add_argument("--model", help="by default CALLBOARD_MODEL")
    result = fix(**vars(parser.parse_args()))
    print(result.output or result.error.message, f"\nRun {result.id} {result.status}.", sep="\n")
    raise SystemExit(result.status != "completed")
