import sys
from pathlib import Path

import pytest

from support import cli

pytest.importorskip("mypy", reason="mypy is installed only beside the newest SDKs")

PROGRAM = """
from pathlib import Path
from typing import assert_type

import warm_and_run as war

@war.retry("a", kind="read")
def count(table: str) -> int: return 1

@war.retry("a")
async def load(table: str) -> None: ...

async def download(path: Path) -> None: ...

async def main() -> None:
    assert_type(count("t"), int)
    assert_type(await load("t"), None)
    assert_type(war.extract("a", "f", lambda path: path.touch()), Path)
    assert_type(await war.extract("a", "f", download), Path)
    assert_type(war.run(["dbt"], timeout="1h", on_event=lambda event: print(event.message)).exit_code, int)
    assert_type(await war.arun(["dbt"], config=war.Settings.model_validate({})), war.Report)
    async with war.warm("a", config=Path("x")):
        count(1)  # type: ignore[arg-type]
    war.run(["dbt"], timeot="1h")  # type: ignore[call-arg]
    war.wram  # type: ignore[attr-defined]
"""


def test_a_users_program_type_checks():
    """Signatures pass through the decorators, and mistakes are caught."""
    Path("program.py").write_text(PROGRAM)
    assert cli("--strict", "program.py", program=[sys.executable, "-m", "mypy"]).stdout.startswith("Success")
