"""Every command, in the order that `--help` lists them."""

from typing import Annotated

import typer

from callboard.hosts.cli import decide, manage, read, run, serving, standing, views, worker

app = typer.Typer(
    help="Teams of LLM agents that are safe to leave running.\n\nTry it: callboard demo",
    epilog="Exit status: 0 completed, 1 failed, 2 misuse, 3 waiting, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"callboard {version('callboard')}")
        raise typer.Exit


@app.callback()
def _before(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


for command, example in [
    (run.demo, "callboard demo --dir invoices"),
    (run.run, 'callboard run "Summarise report.pdf" --model anthropic:claude-sonnet-5-5'),
    (run.chat, "callboard chat --model ollama:qwen3"),
    (run.resume, 'callboard resume 3f2a9c "Now shorten it"'),
    (manage.runs, "callboard runs --status waiting"),
    (views.watch, "callboard watch 3f2a9c"),
    (views.show, "callboard show 3f2a9c"),
    (views.events, "callboard events 3f2a9c --follow --json"),
    (decide.approve, "callboard approve 3f2a9c r1"),
    (decide.deny, 'callboard deny 3f2a9c r1 "Use the staging server"'),
    (decide.settle, 'callboard settle 3f2a9c r1 "refund 88 was made"'),
    (decide.answer, "callboard answer 3f2a9c r1 yes"),
    (decide.signal, 'callboard signal 3f2a9c bank \'{"ref": "A-17"}\''),
    (decide.cancel, "callboard cancel 3f2a9c --agent writer"),
    (serving.serve, "callboard serve app:team --port 8000"),
    (worker.worker, "callboard worker app:team --processes 4"),
    (worker.workers, "callboard workers --json"),
    (standing.schedule, 'callboard schedule app:team digest "0 7 * * *" "Sum up yesterday"'),
    (standing.schedules, "callboard schedules"),
    (standing.unschedule, "callboard unschedule digest"),
    (standing.spending, "callboard spending"),
    (manage.undo, "callboard undo 3f2a9c --preview"),
    (views.replay, "callboard replay app:team 3f2a9c"),
    (manage.delete, "callboard delete --older-than 30"),
    (standing.forget, "callboard forget --memory-scope customer-7"),
    (read.read, "callboard read report.pdf --start 3"),
    (run.acp, "callboard acp --model anthropic:claude-sonnet-5-5"),
    (views.doctor, "callboard doctor --model openai:gpt-6.2-sol"),
]:
    summary = (command.__doc__ or "").partition(". ")[0].rstrip(".")
    app.command(short_help=f"{summary}.", epilog=f"\b\nExample: {example}")(command)  # type: ignore[type-var]
