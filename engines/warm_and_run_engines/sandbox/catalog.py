"""The little that is understood of users' SQL."""

import re

_NOISE = re.compile(r"--[^\n]*|/\*.*?\*/|('(?:[^'\\]|\\.)*')", re.DOTALL)
_VERBS = re.compile(
    r"[\s(]*(alter|analyze|begin|call|comment|commit|copy|create|declare|delete|desc|describe|drop|explain|grant"
    r"|insert|merge|optimize|refresh|revoke|rollback|select|set|show|truncate|update|use|vacuum|values|with)\b",
    re.IGNORECASE,
)


def bare(sql: str) -> str:
    """The statement on one line, without comments."""
    return " ".join(_NOISE.sub(lambda match: match[1] or " ", sql).split())


def bad_verb(sql: str) -> str | None:
    """The first word, if no statement starts with it. This is the only syntax error that is noticed."""
    return None if _VERBS.match(sql := bare(sql)) else sql.partition(" ")[0]
