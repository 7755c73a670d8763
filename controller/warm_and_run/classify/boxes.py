"""Rich's boxed tracebacks, as Typer and structlog print them, put back in the interpreter's form."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from warm_and_run.classify.lines import MAX_LINE, Line
from warm_and_run_engines.rule import regex


def unbox(lines: Sequence[Line]) -> Iterator[Line]:
    at = 0
    while at < len(lines):
        top = lines[at]
        at += 1
        if not regex(r"╭─+ Traceback ").match(top.text):
            yield top
            continue
        start = at
        while at < len(lines) and lines[at].text.startswith("│"):
            at += 1
        yield top._replace(text="Traceback (most recent call last):")
        yield from _frames([line.text[2:-1].rstrip() for line in lines[start:at]])
        if at + 1 < len(lines) and lines[at].text.startswith("╰"):
            message, at = _unwrap(lines, at + 1, len(top.text))
            yield Line(message)


def _frames(rows: Sequence[str]) -> Iterator[Line]:
    """A frame is a paragraph that names it, folded anywhere, and then one of source with a pointer."""
    for _, group in groupby(rows, key=bool):
        paragraph = list(group)
        if pointed := [row for row in paragraph if row.startswith("❱")]:
            yield Line("    " + pointed[0].lstrip("❱0123456789│ "))
        elif frame := regex(r"(\S+):(\d+) ?in ?(\S+)$").match("".join(paragraph[:10])):
            yield Line(f'  File "{frame[1]}", line {frame[2]}, in {frame[3]}')


def _unwrap(lines: Sequence[Line], at: int, width: int) -> tuple[str, int]:
    """Rich leaves the space at which it broke a line, unless the line is full."""
    text = lines[at].text
    while at + 1 < len(lines) and len(text) < MAX_LINE:
        line = lines[at]
        if not line.ends_in_space and len(line.text) != width:
            break
        at += 1
        text += (" " if line.ends_in_space or " " in line.text else "") + lines[at].text
    return text, at + 1
