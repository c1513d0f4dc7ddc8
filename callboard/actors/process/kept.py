"""What tools keep in this process for as long as a task lasts, such as its background commands."""

from collections.abc import Iterable
from typing import Any

from callboard import threads


class Kept:
    """A task that waits keeps its things. They are closed when it ends, or when the team is closed."""

    def __init__(self) -> None:
        self._by_run: dict[str, dict[str, dict[type, Any]]] = {}

    def get(self, run_id: str, task_id: str, kind: type[Any]) -> Any:
        things = self._by_run.setdefault(run_id, {}).setdefault(task_id, {})
        return things[kind] if kind in things else things.setdefault(kind, kind())

    def tasks_of(self, run_id: str) -> list[str]:
        return list(self._by_run.get(run_id, ()))

    async def close(self, run_id: str, task_ids: Iterable[str]) -> None:
        tasks = self._by_run.get(run_id, {})
        things = [thing for name in task_ids for thing in tasks.pop(name, {}).values()]
        if not tasks:
            self._by_run.pop(run_id, None)
        if things:
            await threads.call(lambda: [thing.close() for thing in things])

    async def close_all(self) -> None:
        for run_id in list(self._by_run):
            await self.close(run_id, self.tasks_of(run_id))
