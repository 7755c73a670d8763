"""Wake sleeping warehouses, hold them awake for a build, retry what is transient, and put everything back."""

from importlib import import_module
from typing import TYPE_CHECKING

from warm_and_run.errors import RestoreFailed, RetriesExhausted, SettingsError, WakeFailed, WarmAndRunError

if TYPE_CHECKING:
    from warm_and_run import events, testing
    from warm_and_run.library.calls import retry
    from warm_and_run.library.extraction import aextract, extract
    from warm_and_run.library.runs import arun, run, warm
    from warm_and_run.report import Report
    from warm_and_run.settings.model import Settings

__all__ = [
    "Report",
    "RestoreFailed",
    "RetriesExhausted",
    "Settings",
    "SettingsError",
    "WakeFailed",
    "WarmAndRunError",
    "aextract",
    "arun",
    "events",
    "extract",
    "retry",
    "run",
    "testing",
    "warm",
]

# Imported on first use, because a scheduler imports every DAG file again and again.
_HOMES = {
    "Report": "report",
    "Settings": "settings.model",
    "retry": "library.calls",
    **dict.fromkeys(("extract", "aextract"), "library.extraction"),
    **dict.fromkeys(("warm", "run", "arun"), "library.runs"),
}

if not TYPE_CHECKING:  # so that type checkers still catch a mistyped name

    def __getattr__(name: str) -> object:
        if name in ("events", "testing"):
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found
