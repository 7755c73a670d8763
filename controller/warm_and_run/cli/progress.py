"""The live display on a terminal, while warehouses wake and between attempts."""

import time

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from warm_and_run import events
from warm_and_run.cli.text import printable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_ROWS = 8


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live: Live | None = None
        self._waking: dict[str, tuple[float, str]] = {}  # since when, and what it last said
        self._retry: events.RetryPlanned | None = None

    @property
    def active(self) -> bool:
        return bool(self._waking or self._retry)

    def follow(self, event: events.Event | None) -> None:
        """None says that the run is over."""
        match event:
            case events.Waking():
                self._waking[event.warehouse] = (
                    self._waking.get(event.warehouse, (event.at,))[0],
                    event.text,
                )
            case events.Ready() | events.ReadyAgain():
                self._waking.pop(event.warehouse, None)
            case events.RetryPlanned():
                self._retry = event
            case None | events.AttemptStarted() | events.WaitEnded() | events.Failed() | events.Restored():
                self._waking, self._retry = {}, None

    def draw(self) -> None:
        if not self.active:
            return self.hide()
        now = time.time()
        rows = [(f"{name}: {text}", f"{now - since:.0f}s") for name, (since, text) in self._waking.items()]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 :] = [(f"and {len(rows) - _MOST_ROWS + 1} more", "")]
        if retry := self._retry:
            left = retry.at + retry.delay - now
            rows.append(
                (f"retry {retry.retry}/{retry.retries}", f"in {left:.0f}s" if left > 0 else "once it is up")
            )
        if self._live is None:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        frame = _SPINNER[int(now * 10) % len(_SPINNER)] if self._console.encoding.startswith("utf") else "*"
        self._live.update(Group(*(self._row(frame, *row) for row in rows)), refresh=True)
        return None

    def hide(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()

    def _row(self, frame: str, text: str, clock: str) -> Text:
        words = Text(" ".join(printable(text).split()))
        words.truncate(self._console.width - len(clock) - 4, overflow="ellipsis")
        return Text.assemble((frame, "cyan"), " ", words, " ", (clock, "dim"), no_wrap=True)
