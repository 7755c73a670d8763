"""Copying the build's output to ours, byte for byte."""

import errno
import fcntl
import os
import select
import termios
import threading
import time
import tty
from contextlib import suppress

from warm_and_run.child.tail import Tail

_CHUNK = 256 * 1024
_PIPE_SIZE = 1024 * 1024
_LINGER = 0.25  # for a `tee` that ends just after the build; a daemon may hold the pipe for ever


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # whoever shares the descriptor has made it non-blocking
            waiting = select.poll()
            waiting.register(descriptor, select.POLLOUT)
            waiting.poll()


def same_file(first: int, second: int) -> bool:
    try:
        return os.path.samestat(os.fstat(first), os.fstat(second))
    except OSError:
        return False


class Relay:
    """A pty where `target` is a terminal, so that the build keeps its colour, and a pipe elsewhere."""

    def __init__(self, target: int, tail: Tail) -> None:
        self.is_terminal = os.isatty(target)
        self.open_line = False
        self.trouble: OSError | None = None
        self.done = threading.Event()
        self._target, self._tail = target, tail
        self._ended_at: float | None = None
        if self.is_terminal:
            self._source, self.inlet = os.openpty()
            tty.setraw(self.inlet)  # the real terminal translates newlines, once
            self.resize()
        else:
            self._source, self.inlet = os.pipe()
            with suppress(OSError, AttributeError):
                fcntl.fcntl(self._source, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)

    def start(self) -> None:
        """Call once the build holds `inlet`, or has failed to start."""
        os.close(self.inlet)
        threading.Thread(target=self._copy, name="warm-and-run relay", daemon=True).start()

    def resize(self) -> None:
        if self.is_terminal and not self.done.is_set():
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))

    def build_ended(self) -> None:
        self._ended_at = time.monotonic()

    def _copy(self) -> None:
        waiting = select.poll()
        waiting.register(self._source, select.POLLIN)
        allowance = _PIPE_SIZE  # all that the build itself can have left unread
        try:
            while allowance > 0:
                late = self._ended_at is not None and time.monotonic() - self._ended_at > _LINGER
                if not waiting.poll(0 if late else 250):
                    if late:
                        return
                    continue
                if not (data := self._read()):
                    return
                self._tail.add(self._target, data)
                write_all(self._target, data)
                self.open_line = not data.endswith(b"\n")
                allowance -= len(data) if late else 0
        except OSError as error:
            # Closing our end shows the build the broken pipe that it would have met without us.
            self.trouble = None if error.errno == errno.EPIPE else error
        finally:
            self.done.set()
            os.close(self._source)

    def _read(self) -> bytes:
        try:
            return os.read(self._source, _CHUNK)
        except OSError:
            return b""  # a pty reports its end as EIO
