"""What the guardian can be asked to do, besides stopping a build's `Group`."""

from dataclasses import dataclass

from warm_and_run.hold.rules import Memory
from warm_and_run.secrets import Redactor
from warm_and_run.spec import Spec


@dataclass(frozen=True)
class Hold:
    """Restore this warehouse."""

    spec: Spec
    memory: Memory
    in_flight: bool  # a write was sent and not answered, so it may land after we have looked
    redact: Redactor
