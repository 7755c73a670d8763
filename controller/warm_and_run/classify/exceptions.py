"""Judges an exception, with what it wraps and what it interrupted."""

from collections.abc import Sequence
from dataclasses import replace
from types import FrameType

from warm_and_run.classify.failure import Failure
from warm_and_run.classify.verdict import SPENT, Verdict, decide, spent, unlisted
from warm_and_run_engines.raised import frames, message, trail, type_name
from warm_and_run_engines.rule import Rule

MAX_EXCEPTIONS = 200


def classify_exception(error: BaseException, rules: Sequence[Rule]) -> Verdict:
    """Judge an exception that has been raised, so that it has its traceback."""
    family = _family(error)
    if len(family) > MAX_EXCEPTIONS:
        return unlisted(f"it involves more than {MAX_EXCEPTIONS} exceptions")
    for member in family:
        if label := _spent_label(member):
            return spent(label)
    seen: set[int] = set()
    return decide([_failure(leaf, set(frames(error)), seen) for leaf in _leaves(error)], rules)


def _family(error: BaseException) -> list[BaseException]:
    """The exception, its causes and its members."""
    found = [error]
    for member in found:
        kin = (member.__cause__, *(member.exceptions if isinstance(member, BaseExceptionGroup) else ()))
        found += [k for k in kin if k is not None and not any(k is other for other in found[:MAX_EXCEPTIONS])]
        if len(found) > MAX_EXCEPTIONS:
            break
    return found


def _spent_label(error: BaseException) -> str | None:
    try:
        end = str(error).rstrip()[-80:]
    except Exception:
        return None
    label = SPENT.search(end)
    return label[0] if label else None


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _failure(error: BaseException, passed: set[FrameType], above: set[int]) -> Failure:
    """`passed` holds the frames that the failure went through, and `above` the exceptions it led to."""
    said = message(error)
    failure = Failure(f"{type_name(error)}: {said}" if said else type_name(error), trail(error), error)
    if id(error) in above or len(above) > MAX_EXCEPTIONS:
        return failure
    above.add(id(error))
    passed = passed | set(frames(error))
    cause, context = error.__cause__, error.__context__
    if cause is not None:
        failure = replace(failure, cause=_failure(cause, passed, above))
    # An exception that some caller further out is handling has no part in this one.
    if context is not None and context is not cause and next(frames(context), None) in passed:
        earlier = _failure(context, passed, above)
        wraps = cause is None and failure.repeats(earlier)
        failure = replace(failure, cause=earlier) if wraps else replace(failure, during=earlier)
    return failure
