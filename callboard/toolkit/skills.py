"""Skills: folders of instructions whose names are in the prompt, and whose text a model loads when it needs it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import Field

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, Refusal
from callboard.guards import host_code
from callboard.messages.chat import ToolResult
from callboard.messages.effects import ToolDefinition
from callboard.text import nearest
from callboard.toolkit.built_in import Arguments, BuiltInTool, Text
from callboard.toolkit.encoding import text_of
from callboard.toolkit.workspace import BoundedWorkspace

NAME = "SKILL.md"
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
LARGEST = 1024 * 1024


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    folder: Path


class SkillArguments(Arguments):
    name: Text = Field(description="The skill.")
    file: Text | None = Field(None, description="Another file in its folder, if its instructions name one.")
    start: int | None = Field(None, description="The line of that file to start at.")


class SkillExecutor(BuiltInTool):
    """Only a skill's name and description are taken from its front matter, so `allowed-tools` lifts no approval."""

    _arguments = SkillArguments
    definition = ToolDefinition(
        name="skill",
        description="Load a skill's instructions, or another of its files.",
        parameters=SkillArguments.parameters(),
        effects="read",
    )

    def __init__(self, folders: Iterable[str | os.PathLike[str]]) -> None:
        self._skills: dict[str, Skill] = {}
        for folder in (Path(each).expanduser().resolve() for each in folders):
            if not (files := [*folder.glob(NAME)] or sorted(folder.glob(f"*/{NAME}"))):
                raise ConfigurationError(f"{folder} holds no skill. A skill is a folder in it with a {NAME}.")
            host_code.instructs(folder)
            for skill in map(_load, files):
                if (other := self._skills.setdefault(skill.name, skill)) != skill:
                    raise ConfigurationError(f"{other.folder} and {skill.folder} are both the skill '{skill.name}'.")
                host_code.instructs(skill.folder)

    async def briefing(self, context: ToolContext[Any]) -> str:
        listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        return f"Skills. When one fits your task, load it with the tool skill first:\n{listed}"

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        if (skill := self._skills.get(arguments["name"])) is None:
            raise Refusal(
                f"There is no skill '{arguments['name']}'. The nearest: {nearest(arguments['name'], self._skills)}."
            )
        if not arguments.get("file"):
            return f"{skill.body}\n\n[This skill's folder is {skill.folder}.]"
        workspace = (await threads.call(BoundedWorkspace, skill.folder)).under(context)
        page = await workspace.read(arguments["file"], start=arguments.get("start"))
        return str(page.text + (f"\n[There is more. Call again with start={page.next}.]" if page.next else ""))


def _load(file: Path) -> Skill:
    try:
        if file.stat().st_size > LARGEST or file.resolve().parent != file.parent.resolve():
            raise ValueError("it is over 1 MiB, or a link to another folder")
        text = text_of(file.read_bytes()).replace("\r\n", "\n").removeprefix("\ufeff")
        if (found := FRONT_MATTER.match(text)) is None:
            raise ValueError("it does not start with front matter between two lines of ---")
        fields = _fields(found[1])
        name, description = fields.get("name") or file.parent.name, fields.get("description")
        if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
            raise ValueError("its front matter needs a description")
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"The skill {file} cannot be used: {error}.") from None
    return Skill(name, " ".join(description.split())[:1024], text[found.end() :].strip(), file.parent.resolve())


def _fields(text: str) -> dict[str, Any]:
    try:
        fields = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        # People write a colon into a description without quotes, which YAML does not allow.
        fields = dict(re.findall(r"(?m)^(name|description): +(.+?) *$", text))
    return fields if isinstance(fields, dict) else {}
