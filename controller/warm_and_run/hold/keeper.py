"""One run's hold on one warehouse: the first look, the ticks and the end."""

import math
import os
import threading
from collections.abc import Callable
from dataclasses import replace

from warm_and_run.clock import REAL, Clock
from warm_and_run.durations import show
from warm_and_run.errors import words_of
from warm_and_run.events import Detail, Event, KeptAlive, Notice, OnEvent, Problem, Raised
from warm_and_run.hold.restore import Restore, Unrestored
from warm_and_run.hold.rules import LONGEST_TICK, Memory, Write, decide, remember, tick_seconds
from warm_and_run.spec import Spec
from warm_and_run.tasks import Steps
from warm_and_run_engines.interface import Busy, Denied, Engine, EngineError, Reading, State, Timer

_RAISE_TRIES = 3
_SETTLE = 3.0  # how long to look out for a write of ours that got no reply
_NOT_OURS = "another run has left its timeout raised, and this login may not restore it"

# Tells the guardian what to remember, and whether a write is in flight. Raises Denied if it cannot.
Guard = Callable[[Memory, bool], None]


def check_able(engine: Engine, timer: Timer) -> None:
    """A note is a promise to restore, so a run that could not keep it must not write one."""
    if engine.needs_person():
        raise Denied("this login needs a person, so the guardian could not restore")
    timer.check_grant()


class Keeper:
    def __init__(self, spec: Spec, engine: Engine, emit: OnEvent, guard: Guard, clock: Clock = REAL) -> None:
        self.memory = Memory(run=os.urandom(6).hex())
        self.others_note = False
        self._spec, self._engine, self._emit, self._guard, self._clock = spec, engine, emit, guard, clock
        self._timer = engine.timer()
        self._unit = self._timer.unit if self._timer else 1
        self._raise_to = math.ceil(spec.raise_to / self._unit)
        self._writing = threading.Lock()  # the end waits for a write in flight, but not for a read
        self._opening = threading.Lock()
        self._last: Reading | None = None
        self._opened = self._closed = self._grant_checked = self._has_written = self._raising = False
        self._failed_writes = 0
        self._ends_at = math.inf
        self._settled_at = -math.inf
        self._why_not = "" if self._timer else "an edit would restart it"
        self._said: set[type[Event] | str] = set()

    def open(self) -> bool:
        """The look before the build. A later caller only moves `max_hold` on, and gets False."""
        with self._opening:
            self._ends_at = self._clock.now() + self._spec.max_hold
            if self._opened:
                return False
            reading = self._look(may_raise=True)
            if self._spec.hold == "raise" and self._falls_short(reading) and not self._closed:
                raise EngineError(f'hold = "raise", but the timeout cannot be raised: {self._why_not}')
            self._opened = True
            self._announce(reading)
            return True

    def ticks(self) -> Steps[None]:
        """From `open` until the run ends, or `max_hold` has passed."""
        if self._last and self._last.running and self._falls_short(self._last):
            self._softly(self._engine.keep_alive)  # it may be a moment from stopping
        while (left := self._ends_at - self._clock.now()) > 0:
            yield min(self._interval(), left)
            if self._closed:
                return
            self._softly(self.tick)
        self._emit(
            Problem(self._spec.name, f"max_hold ({show(self._spec.max_hold)}) has passed; the hold ends")
        )
        while not self._closed:
            try:
                yield from self._restore(stop_when_closed=True)
                self._opened = False  # a caller that comes later gets a hold of its own
                return
            except Unrestored as error:
                if not error.hopeful:
                    return  # the run's end tries again, and reports it
            yield LONGEST_TICK

    def tick(self) -> None:
        # Where an edit might disturb a query, ours included, the only raise is the one before the build.
        reading = self._look(may_raise=not (self._timer and self._timer.edits_need_quiet))
        self._announce(reading)
        if reading.running and self._falls_short(reading) and not self._closed:
            self._engine.keep_alive()

    def close(self) -> Steps[None]:
        """Stop ticking and restore what is owed. Raises `Unrestored`."""
        self._closed = True
        with self._writing:
            pass
        yield from self._restore(stop_when_closed=False)

    def _restore(self, stop_when_closed: bool) -> Steps[None]:
        if not self._timer or not (self.memory.writer or self._finds_expired_note(self._timer)):
            return
        restore = Restore(self._spec.name, self._engine, self._timer, self._emit, self._clock)
        steps = restore.steps(self.memory, unsettled=self._settled_at - self._clock.now())
        delay: float | None = 0
        while delay is not None:
            with self._writing:
                if stop_when_closed and self._closed:
                    return
                try:
                    delay = next(steps, None)
                except Unrestored as error:
                    if self._has_raised(restore.reading) or not isinstance(error.__cause__, Denied):
                        raise
                    self._once(Problem(self._spec.name, _NOT_OURS))
                    delay = None
                finally:
                    self.memory, self.others_note = restore.memory, restore.others_note
            if delay is not None:
                yield delay
        self.memory = replace(self.memory, seen=None, writer=False)

    def _finds_expired_note(self, timer: Timer) -> bool:
        """For a run that never wrote. It has raised nothing, so a failed look must not turn it red."""
        try:
            note = timer.read().note if self._opened else None
            if note and note.expired(self._clock.wall()):
                if self.memory.powerless:
                    raise Denied
                self._check_able()
                return True
            self.others_note = note is not None
        except Denied:
            self._once(Problem(self._spec.name, _NOT_OURS))
        except Exception as error:
            self._emit(Detail(self._spec.name, f"no last look: {words_of(error)}"))
        return False

    def _look(self, may_raise: bool) -> Reading:
        """Apply the rules once, and return the warehouse as we leave it."""
        if not self._timer:
            status = self._engine.status()
            self._last = Reading(status.auto_stop or 0, status.state is State.RUNNING)
            return self._last
        raise_to = self._raise_to if may_raise and self._spec.hold in ("auto", "raise") else None
        reading = self._timer.read()
        with self._writing:
            if self._closed:
                return reading
            self.memory = remember(self.memory, reading)
            write = decide(self.memory, reading, raise_to, self._clock.wall())
            self._raising = self._raising or bool(write and write.value != reading.value)
            if write and self._send(reading, write):
                reading = replace(reading, value=write.value, note=write.note)
            if self._raising and (note := reading.note) and note.run == self.memory.run:
                self._once(
                    Raised(self._spec.name, self._timer.setting, note.original, note.raised, self._unit)
                )
            if self.memory.overruled:
                self._why_not = f"someone set {self._timer.setting} to {reading.value}, and that stands"
            elif reading.foreign:
                self._why_not = f"its note is left alone, as {reading.foreign}"
        if reading.ignored:
            self._once(Problem(self._spec.name, f"ignoring a malformed note: {reading.ignored}"))
        self._last = reading
        return reading

    def _send(self, reading: Reading, write: Write) -> bool:
        assert self._timer
        before = self.memory
        try:
            if write.note:
                self._check_able()
                self.memory = replace(before, seen=write.note, writer=True)
                self._guard(self.memory, True)
            remark = self._timer.write(reading, write.value, write.note)
        except Denied as error:
            # Refused outright, as any earlier write that got no reply will have been.
            self.memory = replace(before, powerless=True, writer=before.writer and self._has_raised(reading))
            self._why_not = words_of(error)
            return False
        except Busy as error:
            self._why_not = str(error)
            return False
        except Exception as error:
            if self.memory is not before:
                self._settled_at = self._clock.now() + _SETTLE
            self._failed_writes += 1
            worth_repeating = self._engine.not_yet(error) and self._failed_writes < _RAISE_TRIES
            if self._opened or self._spec.hold == "raise" or worth_repeating:
                raise
            self._why_not = words_of(error)  # the build does not need the raise, so it must not fail for it
            return False
        finally:
            self._remind_guardian(before)
        self._has_written = True
        if remark:
            self._emit(Problem(self._spec.name, remark))
        return True

    def _has_raised(self, reading: Reading | None) -> bool:
        return self._has_written or bool(reading and reading.note and reading.note.run == self.memory.run)

    def _check_able(self) -> None:
        if self._timer and not self._grant_checked:
            check_able(self._engine, self._timer)
            self._grant_checked = True

    def _remind_guardian(self, before: Memory) -> None:
        if self._grant_checked and self.memory is not before:
            try:
                self._guard(self.memory, self._clock.now() < self._settled_at)
            except Denied as error:
                self._once(Problem(self._spec.name, str(error)))

    def _falls_short(self, reading: Reading) -> bool:
        always = self.memory.overruled or self._spec.hold == "keep-alive"
        return reading.value > 0 and (always or reading.value < self._raise_to)

    def _announce(self, reading: Reading) -> None:
        name = self._spec.name
        if self._closed:
            return
        if self._falls_short(reading):
            why = self._why_not or "another run put its timeout back"
            why = 'hold = "keep-alive"' if self._spec.hold == "keep-alive" else why
            self._once(KeptAlive(name, f"keeping it awake with queries: {' '.join(why.split())}"))
        elif reading.note and not self.memory.writer:
            self._once(Notice(name, "another run has already raised its timeout"))

    def _interval(self) -> float:
        values = [self._last.value if self._last else 0, self.memory.seen.original if self.memory.seen else 0]
        return tick_seconds(min(filter(None, values), default=0) * self._unit)

    def _softly(self, action: Callable[[], None]) -> None:
        """A failed tick never fails the build. The next one tries again."""
        try:
            action()
        except Exception as error:
            if not (self._closed or self._engine.not_yet(error)):
                self._once(Problem(self._spec.name, f"could not hold it: {words_of(error)}"))

    def _once(self, event: Event) -> None:
        key = event.message[:60] if isinstance(event, Problem) else type(event)
        if key not in self._said:
            self._said.add(key)
            self._emit(event)
