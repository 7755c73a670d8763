"""Sorting the command line out before Typer sees it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from warm_and_run.errors import SettingsError

_TAKE_A_VALUE = ("-c", "--config", "-w", "--warehouse", "--timeout", "--deadline", "--report")


@dataclass(frozen=True)
class Line:
    ours: list[str]  # with any subcommand first
    command: list[str]  # everything after the first `--`


def split(argv: Sequence[str], subcommands: Collection[str]) -> Line:
    """Typer would take `-- status` for our own `status`, and would refuse `-c FILE status`."""
    cut = argv.index("--") if "--" in argv else len(argv)
    ours, command = list(argv[:cut]), list(argv[cut + 1 :])
    words = iter(enumerate(ours))
    for index, word in words:
        if word in _TAKE_A_VALUE or (
            word[:1] == "-" and word[1:2] != "-" and word.lstrip("-qv") in ("c", "w")
        ):
            next(words, None)
        elif word in subcommands:
            return Line([word, *ours[:index], *ours[index + 1 :]], command)
        elif word in ("--install-completion", "--show-completion"):
            break
        elif not word.startswith("-"):
            raise SettingsError(
                f"{word!r} is not one of our commands ({', '.join(subcommands)}). "
                f"To wrap a build, put -- before it: warm-and-run -- {word} ..."
            )
    return Line(ours, command)
