"""Shell command lines as rules see them: the programs that they start, and those programs' words."""

import posixpath
import re
import shlex
from functools import cache, lru_cache
from typing import Any

from callboard.core.tools.globs import name_matches
from callboard.messages.policy import SHELL_SYNTAX

JOINS = frozenset({"program", "list", "pipeline", "redirected_statement", "subshell", "negated_command"})
OPERATORS = frozenset({"&&", "||", ";", "|", "|&", "(", ")", "!"})
HARMLESS_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12&]?>|<) ?/dev/null")
LONGEST = 10_000
DOES_ANYTHING = re.compile(
    r"(?:ba|z|da|k|c|fi)?sh|python[\d.]*|node|deno|bun|ruby|perl|php|awk|sed|find|xargs|env|eval|exec|command|source|\."
    r"|sudo|time|timeout|nice|nohup|watch|uvx?|npx|pipx|poetry|docker|ssh|curl|wget|rm|mv|cp|dd|chmod|tee"
)
"""Programs whose name says nothing of what a command does, or of what it destroys."""


@lru_cache(maxsize=256)
def parts_of(command: str) -> tuple[str, ...]:
    """The plain commands that a bash line is made of, or nothing if it holds anything else.

    A variable, a substitution, a comment, a loop or a redirection to a file is such a thing.
    """
    if not is_compound(command):
        return (command,)
    if len(command) > LONGEST or not command.replace("\n", " ").replace("\t", " ").isprintable():
        return ()
    source = command.encode()
    tree = _parser().parse(source)
    parts, waiting, end = [], [tree.root_node], 0
    while waiting:
        node = waiting.pop()
        if node.type in JOINS:
            waiting += reversed(node.children)
            continue
        text, skipped = source[node.start_byte : node.end_byte].decode(), source[end : node.start_byte]
        is_plain = node.type == "command" and not is_compound(text) and not re.search(r"#|\\$", text)
        if skipped.strip() or not (is_plain or node.type in OPERATORS or HARMLESS_REDIRECTION.fullmatch(text)):
            return ()
        parts += [text] * is_plain
        end = node.end_byte
    return () if tree.root_node.has_error or source[end:].strip() else tuple(parts)


def starts_with(command: str, prefix: str) -> bool:
    wanted = _words(prefix)
    return not is_compound(command) and _words(command)[: len(wanted)] == wanted


def contains(command: str, denied: str) -> bool:
    """Whether any part of a compound command has the denied words in their order. Each of them is a glob."""
    program, *rest = " ".join(_words(denied.removesuffix(":*").removesuffix(" *"))).split() or [denied]

    def fits(glob: str, word: str) -> bool:
        return name_matches(glob.replace("/", "\0"), word.replace("/", "\0"), ignore_case=True)

    for part in SHELL_SYNTAX.split(re.sub(r"\\\n|[\\'\"]", "", command)):
        words = iter(part.split())
        starts = any(fits(posixpath.basename(program), posixpath.basename(word)) for word in words)
        if starts and all(any(fits(glob, word) for word in words) for glob in rest):
            return True
    return False


def usual_prefix(command: str) -> str:
    """What a person who always allows this command is likely to mean: its program, and its subcommand if it has one."""
    program, *rest = words = _words(command) or [""]
    name, has_subcommand = posixpath.basename(program), bool(rest and re.fullmatch(r"[a-z][a-z-]*", rest[0]))
    if DOES_ANYTHING.fullmatch(name) or "=" in program or (name in ("git", "npm") and not has_subcommand):
        return shlex.join(words)
    return shlex.join(words[: 3 if rest[:1] in (["run"], ["exec"]) else 1 + has_subcommand])


def is_compound(command: str) -> bool:
    """Whether a shell would do more than start one program. Quoted text that it leaves alone is harmless."""
    bare = re.sub(r"""\\[^\n]|'[^']*'|"[^"$`\\]*"|("[\s\S]*)""", lambda found: "$" * bool(found[1]), command)
    # A quote inside a comment would hide a line break from the pattern above, so none is trusted.
    return "'" in bare or "\n" in command.strip() or bool(SHELL_SYNTAX.search(bare.strip()))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


@cache
def _parser() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
