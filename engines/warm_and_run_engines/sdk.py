"""Importing a vendor's SDK, which happens only when its engine is used."""

import threading
from importlib import import_module
from typing import Any

from warm_and_run_engines.interface import EngineError

# The SDKs share packages with import cycles, which two threads cannot safely import at once.
IMPORT_LOCK = threading.RLock()


# Set by the CLI and the guardian. It allows shortcuts that a library's host might notice.
own_process = False


def load(module: str, extra: str | None = None) -> Any:
    """Import `module`. `extra` names the optional dependency that provides it."""
    with IMPORT_LOCK:
        try:
            return import_module(module)
        except ModuleNotFoundError as error:
            if extra is None:
                raise
            raise EngineError(f"{error}. Install warm-and-run with its [{extra}] extra.") from error
