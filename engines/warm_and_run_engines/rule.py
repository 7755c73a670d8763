"""The shape of one entry on the closed list of errors that are retried."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    """What became of the failed work, which decides whether it is safe to repeat."""

    REFUSED = "refused"  # the engine did not do it
    UNKNOWN = "unknown"  # the reply was lost, so it may have been done
    CRASH = "crash"  # the process died, perhaps in the middle of a write


@dataclass(frozen=True)
class Rule:
    """A named sign of a transient failure, in an exception, in a command's output, or in both."""

    name: str
    engine: str | None  # None for crashes, which apply to every engine
    outcome: Outcome
    summary: str
    source: str
    pattern: str | None = None
    matches: Callable[[BaseException], bool] | None = None
