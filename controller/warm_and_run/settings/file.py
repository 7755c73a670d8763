"""Finding and reading the settings file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from warm_and_run.errors import SettingsError

MAX_BYTES = 1024 * 1024
_OUR_TABLE = re.compile(r"warm[-_]and[-_]run", re.IGNORECASE)


def find(start: Path) -> Path | None:
    for folder in (start, *start.parents):
        own, project = folder / "warm-and-run.toml", folder / "pyproject.toml"
        if own.is_file():
            return own
        # Someone else's pyproject.toml is not ours to parse, or to fail on.
        if project.is_file() and _mentions_us(project) and _our_table(_parse(project)) is not None:
            return project
    return None


def read(path: Path) -> dict[str, Any]:
    document = _parse(path)
    table = _our_table(document)
    if table is None and path.name == "pyproject.toml":
        raise SettingsError(f"{path}: there is no [tool.warm-and-run] table; add one")
    return document if table is None else table


def _our_table(document: dict[str, Any]) -> dict[str, Any] | None:
    tools = document.get("tool")
    for name, table in tools.items() if isinstance(tools, dict) else ():
        if _OUR_TABLE.fullmatch(name) and isinstance(table, dict):
            return table
    return None


def _mentions_us(path: Path) -> bool:
    return bool(_OUR_TABLE.search(_bytes(path).decode("ascii", "ignore")))


def _bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def _parse(path: Path) -> dict[str, Any]:
    data = _bytes(path)
    if len(data) > MAX_BYTES:
        raise SettingsError(f"{path}: a settings file may be at most 1 MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise SettingsError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        raise SettingsError(f"{path}: it is not valid TOML: {error}") from None
