"""The `git_commit` tool. Git's plumbing makes the commit on the host, and the hooks run in the sandbox."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.messages.effects import Preparation, ToolDefinition
from callboard.toolkit import system
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.built_in import FROM_JSON, Arguments, Text
from callboard.toolkit.layout import layout_of
from callboard.toolkit.read_tools import WorkspaceTool, one_line
from callboard.toolkit.repository import Git, Repository, identity, joined
from callboard.toolkit.shell import LONGEST, ShellExecutor
from callboard.toolkit.workspace import BoundedWorkspace

HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
HOOK_SECONDS = 600


class CommitArguments(Arguments):
    message: Text = Field(description="The commit's message.")
    paths: Annotated[list[Text] | None, FROM_JSON] = Field(
        None, description="The files or folders to commit. By default all that are changed or new."
    )


class GitCommitExecutor(WorkspaceTool):
    _arguments = CommitArguments
    definition = ToolDefinition(
        name="git_commit",
        description="Commit changed and new files. The repository's hooks run first.",
        parameters=CommitArguments.parameters(),
        effects="process",
        timeout=LONGEST,
    )

    def __init__(self, workspace: BoundedWorkspace, shell: ShellExecutor) -> None:
        super().__init__(workspace)
        self._shell = shell

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation:
        commit = await threads.call(_Commit, self.workspace.under(context).bounds, arguments)
        files = await threads.call(commit.files)
        preview = await threads.call(lambda: commit.summary(commit.parent, commit.tree(files)))
        return Preparation(preview=preview, data=self._shell.undo_data(context))

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        commit = await threads.call(_Commit, self.workspace.under(context).bounds, arguments)
        files, message = await threads.call(commit.files), arguments["message"].strip() + "\n"
        said, message = await self._hooks(commit, HOOKS, files, message, context)
        made = await threads.call(commit.make, files, message, context.agent, _stamp(context))
        try:
            later = (await self._hooks(commit, ("post-commit",), files, message, context))[0]
        except Refusal as failure:
            later = f"[The post-commit hook failed.]\n{str(failure).partition(chr(10))[2]}"
        return "\n".join(filter(None, [said, made, later]))

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | None:
        await self._shell.close_killed(context)
        commit = await threads.call(_Commit, self.workspace.under(context).bounds, arguments)
        found: str | None = await threads.call(commit.finish_interrupted, _stamp(context))
        return found

    async def _hooks(
        self, commit: "_Commit", names: tuple[str, ...], files: list[str], message: str, context: ToolContext[Any]
    ) -> tuple[str, str]:
        """What the hooks said, and the message as they left it. They get a git folder that is thrown away."""
        if not (hooks := await threads.call(commit.hooks, names)):
            return "", message
        scratch = Path(await threads.call(tempfile.mkdtemp, prefix="callboard-")).resolve()
        try:
            script = await threads.call(commit.set_stage, scratch, hooks, files, message, Access.of(context))
            done = await self._shell.run_for(context, script, HOOK_SECONDS, scratch)
            said = f"{done.stdout}{done.stderr}".strip()
            if done.exit_code != 0:
                raise Refusal(
                    f"A hook {'took too long' if done.timed_out else 'failed'}, so nothing was committed.\n{said}"
                )
            with await threads.call(system.open_file, scratch, scratch / "COMMIT_EDITMSG") as file:
                return said, (await threads.call(file.read, 1 << 20)).decode(errors="replace")
        finally:
            await threads.call(shutil.rmtree, scratch, ignore_errors=True)


class _Commit:
    """One commit in the making. All methods block, and paths are from the top of the repository."""

    def __init__(self, bounds: Bounds, arguments: dict[str, Any]) -> None:
        if (repository := Repository.around(bounds.root)) is None:
            raise Refusal(f"{bounds.root} is not in a git repository, so nothing can be committed.")
        if not arguments["message"].strip() or "\0" in arguments["message"]:
            raise Refusal("A commit needs a message.")
        self._bounds, self._repository, self._git = bounds, repository, repository.git()
        self._given: list[str] = arguments.get("paths") or ["."]
        self.parent = self._git.head()

    def files(self) -> list[str]:
        """Those that differ from the last commit, but for secrets and what the policy hides."""
        git, top, bounds = self._git, self._repository.top, self._bounds
        if self._repository.is_mid_operation:
            raise Refusal("A merge or a rebase is under way in this repository. Leave the commit to the user.")

        def opens(name: str) -> bool:
            return (top / name).is_relative_to(bounds.root) and bounds.opens(bounds.relative(top / name))

        places = [bounds.resolve(path).relative_to(top).as_posix() for path in self._given]
        now, _ = self._repository.working_tree(git, opens, *places)
        changed = git.names("diff-tree", "-r", "-z", "--name-only", git.tree_of(self.parent), now, "--", *places)
        if not (files := list(filter(opens, changed))):
            raise Refusal("There is nothing to commit. git_status lists the changed files.")
        marks = git.names("check-attr", "-z", "--stdin", "filter", input=joined(files))
        for name, driver in zip(marks[::3], marks[2::3], strict=True):
            if driver not in ("unspecified", "unset"):
                raise Refusal(
                    f"'{name}' needs git's filter {driver}, which cannot run here. Leave it out with `paths`."
                )
        return files

    def tree(self, files: list[str]) -> str:
        with self._git.scratch_index() as git:
            self._stage(git, files)
            return git.line("write-tree")

    def summary(self, parent: str, tree: str) -> str:
        fields = self._git.names("diff-tree", "-r", "-z", "--name-status", self._git.tree_of(parent), tree)
        return "\n".join(f"{state} {one_line(name)}" for state, name in zip(fields[::2], fields[1::2], strict=True))

    def hooks(self, names: tuple[str, ...]) -> list[Path]:
        plain = self._git.given(GIT_CONFIG_COUNT="0")
        named = plain.line("config", "--type=path", "core.hooksPath", ok=(0, 1))
        folder = self._repository.top / named if named else self._repository.common / "hooks"
        access = self._bounds.access
        # Hooks that git ignores, as husky's are, exist only in the user's folder.
        folder = access.back(folder) if access and not folder.exists() else folder
        return [folder / name for name in names if (folder / name).is_file() and os.access(folder / name, os.X_OK)]

    def set_stage(self, scratch: Path, hooks: list[Path], files: list[str], message: str, access: Access) -> str:
        """Fill a git folder that has the commit staged and borrows the objects. Returns the script that runs hooks."""
        repository, inside = self._repository, layout_of(self._bounds.root, access).inside
        branch = self._git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1))
        config = str(inside(repository.common / "config")).replace("\\", "\\\\").replace('"', '\\"')
        written = {
            "HEAD": f"ref: {branch}\n" if branch else f"{self.parent}\n",
            "objects/info/alternates": f"{inside(repository.common / 'objects')}\n",
            "config": f'[include]\npath = "{config}"\n',
            "COMMIT_EDITMSG": message,
            "refs/.keep": "",
        }
        for name, text in (written | ({branch: f"{self.parent}\n"} if branch and self.parent else {})).items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text, "utf-8", "surrogateescape")
        self._stage(self._git.given(GIT_INDEX_FILE=str(scratch / "index")), files)
        given = {
            "prepare-commit-msg": [f"{scratch}/COMMIT_EDITMSG", "message"],
            "commit-msg": [f"{scratch}/COMMIT_EDITMSG"],
        }
        top = str(inside(repository.top))
        env = [f"GIT_DIR={scratch}", f"GIT_WORK_TREE={top}", f"GIT_INDEX_FILE={scratch}/index", "GIT_EDITOR=:"]
        steps = [["cd", top], ["export", *env], *([str(inside(hook)), *given.get(hook.name, [])] for hook in hooks)]
        return " && ".join(map(shlex.join, steps))

    def make(self, files: list[str], message: str, agent: str, stamp: str) -> str:
        """The files are taken as they are now, since a hook may have reformatted them."""
        git = self._git.given(**{name: os.environ[name] for name in identity("") if name in os.environ})
        if not git.line("var", "GIT_AUTHOR_IDENT", ok=(0, 128)) or not git.line(
            "var", "GIT_COMMITTER_IDENT", ok=(0, 128)
        ):
            git = git.given(**identity(agent or "Callboard"))
        if (self._repository.git_dir / "index.lock").exists():
            raise Refusal("Another git command is at work in this repository, so nothing was committed. Try again.")
        parents = ["-p", self.parent] * bool(self.parent)
        made = git.line(
            "commit-tree", "--no-gpg-sign", *parents, self.tree(files), input=message.encode(errors="replace")
        )
        note = f"commit ({stamp}): {message.splitlines()[0] if message.strip() else ''}"
        git("update-ref", "--create-reflog", "-m", note, "HEAD", made, self.parent)
        return self._finish(made)

    def finish_interrupted(self, stamp: str) -> str | None:
        """Git's log of the branch says whether the commit was made."""
        if not self.parent:
            return None
        made = self._git.line("log", "-g", "-1", "--format=%H", "-F", f"--grep-reflog=({stamp})", "HEAD")
        return self._finish(made) if made else None

    def _finish(self, made: str) -> str:
        git, warning = self._git, ""
        parent = git.line("rev-parse", "-q", "--verify", f"{made}^", ok=(0, 1))
        if git.head() == made:
            lines = (f"{each.new_mode} {each.new}\t{each.path}" for each in git.changes(git.tree_of(parent), made))
            try:
                git("update-index", "-z", "--index-info", input=joined(lines))
                git("update-index", "-q", "--refresh", ok=(0, 1))
            except Refusal as refusal:
                warning = f"\n[Git's index is behind the commit until someone runs git reset: {refusal}]"
        self.parent = made
        return f"Committed {made[:10]}:\n{self.summary(parent, made)}{warning}"

    def _stage(self, git: Git, files: list[str]) -> None:
        git("read-tree", git.tree_of(self.parent))
        top = self._repository.top
        gone = {name for name in files if not os.path.lexists(top / name) or (top / name).parent.is_symlink()}
        git.stage((name for name in files if name not in gone), gone)


def _stamp(context: ToolContext[Any]) -> str:
    return f"callboard {context.idempotency_key}"
