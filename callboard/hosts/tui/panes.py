"""Panes that draw only the lines in sight, so that a long run is as quick as a short one."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from callboard.hosts.tui.drawing import GREY, entry
from callboard.messages.events import AgentEvent

FAR = 10**9


class Lines(Widget):
    """Shows lines that already fit its width, which spares Textual's own wrapping."""

    _drawn: Sequence[Text] = ()

    def __init__(self, id: str, draw: Callable[[int, int], Sequence[Text]]) -> None:
        super().__init__(id=id)
        self._draw_lines = draw
        self._shown: list[Strip] = []

    def update(self) -> None:
        """Repaint, unless it would look the same."""
        if (lines := self._draw_lines(*self.size)) != self._drawn:
            self._drawn, console, style = lines, self.app.console, self.rich_style
            self._shown = [Strip(line.render(console)).apply_style(style) for line in lines]
            self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._shown[y] if y < len(self._shown) else Strip([])
        return line.adjust_cell_length(self.size.width, self.rich_style)


class Pane(Lines, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", f"move(-{FAR})", show=False),
        Binding("end,G", f"move({FAR})", show=False),
    ]

    def action_move(self, lines: int) -> None:
        raise NotImplementedError

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)


class Rows(Pane):
    """A list with a cursor."""

    class Moved(Message):
        def __init__(self, rows: "Rows") -> None:
            super().__init__()
            self.rows = rows

    def __init__(self, id: str, items: Callable[[], Sequence[Any]], draw: Callable[[Any, int], Text]) -> None:
        super().__init__(id, self._in_sight)
        self.items, self._draw = items, draw
        self.cursor = self._top = 0
        self.leads = False

    @property
    def chosen(self) -> Any:
        items = self.items()
        return items[min(self.cursor, len(items) - 1)] if items else None

    def action_move(self, lines: int) -> None:
        last = len(self.items()) - 1
        self.cursor = max(0, min(last, min(last, self.cursor) + lines))
        self.post_message(self.Moved(self))

    def reveal(self, row: int) -> None:
        """With as much as fits of what follows it."""
        self._top = self.cursor = row

    def on_focus(self) -> None:
        self.action_move(0)

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.action_move(self._top + offset.y - self.cursor)

    def _in_sight(self, width: int, height: int) -> list[Text]:
        items = self.items()
        cursor = min(self.cursor, len(items) - 1)
        self._top = max(0, min(self._top, cursor, len(items) - height), cursor - height + 1)
        lines = [self._draw(item, width) for item in items[self._top : self._top + height]]
        if lines and self.leads:
            lines[cursor - self._top].stylize("on #2f3754")
        return lines


class Transcript(Pane):
    """It follows the end until it is scrolled back."""

    def __init__(self) -> None:
        super().__init__("transcript", self._in_sight)
        self.whole = False
        self._events: Sequence[AgentEvent] = ()
        self._stream: AgentEvent | None = None
        self._top: tuple[int, int] | None = None
        """The entry and its line at the top of the pane, or None to follow."""
        self._wrapped: dict[tuple[int, int, bool], list[Text]] = {}

    def show(self, transcript: Sequence[AgentEvent], stream: AgentEvent | None) -> None:
        if transcript is not self._events:
            self._top, self._wrapped = None, {}
        self._events, self._stream = transcript, stream
        self.border_subtitle = "" if self._top is None else "End follows"
        self.update()

    def action_move(self, lines: int) -> None:
        end = self._last_page()
        top = (0, 0) if lines == -FAR else end if lines == FAR else self._shift(self._top or end, lines)
        self._top = top if top < end else None
        self.show(self._events, self._stream)

    def _in_sight(self, width: int, height: int) -> list[Text]:
        index, skip = self._top or self._last_page()
        lines: list[Text] = []
        while index <= len(self._events) and len(lines) < height:
            lines += self._lines(index)[skip : skip + height]
            index, skip = index + 1, 0
        return lines[:height] or [Text.assemble(("Nothing yet.", GREY))]

    def _last_page(self) -> tuple[int, int]:
        return self._shift((len(self._events) + 1, 0), -self.size.height)

    def _shift(self, place: tuple[int, int], lines: int) -> tuple[int, int]:
        index, line = place[0], place[1] + lines
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(index))
        while index < len(self._events) and line >= (length := len(self._lines(index))):
            index, line = index + 1, line - length
        return index, max(0, line)

    def _lines(self, index: int) -> list[Text]:
        """The entry after the last is the reply that is being written."""
        if index == len(self._events):
            return self._wrap(self._stream) if self._stream else []
        if (key := (index, self.size.width, self.whole)) not in self._wrapped:
            if len(self._wrapped) > 2000:
                self._wrapped.clear()
            self._wrapped[key] = self._wrap(self._events[index])
        return self._wrapped[key]

    def _wrap(self, event: AgentEvent) -> list[Text]:
        lines: list[Text] = []
        for margin, text in entry(event, self.whole):
            later = margin if margin.plain.strip() in ("▌", "│") else Text(" " * margin.cell_len)
            wrapped = text.wrap(self.app.console, max(8, self.size.width - margin.cell_len), tab_size=4)
            lines += [Text.assemble(later if number else margin, line) for number, line in enumerate(wrapped)]
        opening = event.type == "message_added" and event.source in ("system", "task")
        spoken = lines and not opening and event.type in ("message_added", "model_replied", "text_delta")
        return [Text(), *lines] if spoken else lines
