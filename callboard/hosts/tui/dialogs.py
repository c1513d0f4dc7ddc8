"""The questions that the view asks. Each gives None if the person backs out."""

import time
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from callboard.hosts.cli.lines import age
from callboard.hosts.cli.listing import table
from callboard.hosts.cli.terminal import one_line
from callboard.messages.results import RunSummary


class Dialog(ModalScreen[str | None]):
    """With a `placeholder` it asks for a line of text, and otherwise for a yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,n", "dismiss(None)"),
        Binding("y,enter", "dismiss('')"),
        Binding("up", "scroll(-1)", priority=True),
        Binding("down", "scroll(1)", priority=True),
        Binding("pageup", "scroll(-10)", priority=True),
        Binding("pagedown", "scroll(10)", priority=True),
    ]
    AUTO_FOCUS = "Input"

    def __init__(self, title: str, body: Text, verb: str, placeholder: str | None = None) -> None:
        super().__init__()
        self._heading, self._body, self._verb, self._placeholder = title, body, verb, placeholder

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Text(one_line(self._heading))
            with VerticalScroll(can_focus=False):
                yield Static(self._body)
            if self._placeholder is not None:
                yield Input(placeholder=self._placeholder, compact=True)

    def on_mount(self) -> None:
        self.watch(self.query_one(VerticalScroll), "scroll_y", self.on_resize)

    def on_resize(self) -> None:
        self.call_after_refresh(self._hint)

    def _hint(self) -> None:
        body = self.query_one(VerticalScroll)
        left = round(body.max_scroll_y - body.scroll_y)
        keys = f"{'y' if self._placeholder is None else 'Enter'} {self._verb} · Esc back"
        self.query_one(".dialog").border_subtitle = Text(f"↓ {left} more lines · {keys}" if left else keys)

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class RunPicker(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]
    AUTO_FOCUS = "OptionList"

    def __init__(self, runs: Sequence[RunSummary]) -> None:
        super().__init__()
        self._runs = runs

    def compose(self) -> ComposeResult:
        rows = [[run.id, run.status, age(time.time() - run.changed), one_line(run.title, 40)] for run in self._runs]
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Runs", "Enter watch · Esc back"
            yield OptionList(*table(["", "", "", ""], rows)[1:], compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._runs[event.option_index].id)
