"""`restore`: putting back what the notes of runs that are gone still name."""

import os
import time

from warm_and_run.durations import show
from warm_and_run.errors import RESTORE_OWED, words_of
from warm_and_run.events import Emitter, Notice, OnEvent, Problem, RestoreOwed
from warm_and_run.hold.restore import Restore
from warm_and_run.hold.rules import Memory
from warm_and_run.plan import Plan
from warm_and_run.tasks import RESTORES, Steps, wait_for
from warm_and_run_engines.interface import Engine, EngineError


def restore_all(plan: Plan, *, force: bool, on_event: OnEvent | None) -> int:
    """The exit code: 123 if any timeout may still be raised that should not be."""
    emit = Emitter(plan.redact, on_event)
    engines = {spec.name: spec.new_engine() for spec in plan.warehouses if spec.kind.sleeps}
    tasks = {name: RESTORES.spawn(_restore(name, engine, force, emit)) for name, engine in engines.items()}
    wait_for(list(tasks.values()))
    wait_for([RESTORES.call(engine.close) for engine in engines.values()])
    for name, task in tasks.items():
        if task.error:
            why = words_of(task.error).rstrip(".")
            emit(RestoreOwed(name, f"NOT restored: {why}. When that has passed, run: {plan.mend(name)}"))
    if not engines:
        emit(Notice("", "nothing to restore: none of these warehouses has a timeout"))
    return RESTORE_OWED if any(task.error for task in tasks.values()) else 0


def _restore(name: str, engine: Engine, force: bool, emit: OnEvent) -> Steps[None]:
    timer = engine.timer()
    if timer is None:
        emit(Notice(name, "nothing to restore: its timeout is never edited"))
        return
    restore = Restore(name, engine, timer, emit)
    yield from restore.steps(Memory(run=os.urandom(6).hex(), writer=force))
    reading = restore.reading
    if reading is None or restore.discharged:
        return
    if reading.foreign:
        raise EngineError(f"its note is left alone, as {reading.foreign}")
    if reading.ignored:
        emit(Problem(name, f"ignoring a malformed note: {reading.ignored}"))
    if reading.note:
        left = show(max(reading.note.until - time.time(), 0))
        emit(
            Notice(
                name, f"skipped: the note of run {reading.note.run} has {left} left; --force restores it now"
            )
        )
        return
    if reading.stale:
        timer.write(reading, reading.value, None)
        emit(Notice(name, "removed a note that was no longer in force"))
    emit(Notice(name, f"nothing to restore: {timer.setting} is {reading.value}"))
