"""Merging the file, the variables and the flags, and naming the place of any fault."""

import os
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource
from pydantic_settings import SettingsError as UnreadableVariable

from warm_and_run.errors import SettingsError
from warm_and_run.settings import file
from warm_and_run.settings.model import BadKey, Settings, plain_key, plain_keys

Config = str | os.PathLike[str] | Settings | Mapping[str, Any] | None

_PREFIX = "WARM_AND_RUN_"
_PLAIN_WORDS = {
    "missing": "is missing; add it",
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "list_type": "must be a list; write each as [[rules]]",
    "tuple_type": 'must be a list, as in ["60s", "120s"]',
    "string_type": "must be text; put it in quotes",
    "bool_parsing": "must be true or false",
    "string_pattern_mismatch": "must be 1 to 64 letters, digits, dots, dashes or underscores",
}


class _Variables(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        # As JSON, a password such as 1e5 would turn into a number.
        if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
            return value
        return super().decode_complex_value(field_name, field, value)


def load(config: Config = None, /, **flags: Any) -> Settings:
    """Flags beat variables, which beat the file. A settings object or mapping stands in for both."""
    flags = {key: value for key, value in flags.items() if value is not None}
    if isinstance(config, Settings):
        given = _validate({}, {}, flags, "settings")
        return config.model_copy(update={key: getattr(given, key) for key in flags}) if flags else config
    if isinstance(config, Mapping):
        return _validate(config, {}, flags, "settings")
    named = config or os.environ.get(f"{_PREFIX}CONFIG")
    try:
        path = Path(os.path.expanduser(named)).absolute() if named else file.find(Path.cwd())
    except OSError as error:
        raise SettingsError(
            f"the search for settings failed in the current folder: {error.strerror}"
        ) from None
    variables = _variables()
    settings = _validate(file.read(path) if path else {}, variables, flags, str(path or "settings"))
    if path and settings.report and "report" not in {**variables, **flags}:
        settings = settings.model_copy(update={"report": path.parent / os.path.expanduser(settings.report)})
    settings._file = path
    return settings


def _variables() -> dict[str, Any]:
    names = [name for name in os.environ if name.upper().startswith(_PREFIX)]
    for name in names:
        # Only a near miss is refused: Kubernetes, for one, sets WARM_AND_RUN_PORT for a service of that name.
        key = name[len(_PREFIX) :].lower().partition("__")[0]
        close = get_close_matches(key, Settings.model_fields, n=1, cutoff=0.85)
        close = close or [field for field in ("retry", "warehouses") if key.startswith(f"{field}_")]
        if close and key not in Settings.model_fields:
            raise SettingsError(
                f"{name} is not a setting; did you mean {_PREFIX}{close[0].upper()}? (`__` nests)"
            )
    try:
        return _Variables(Settings, env_ignore_empty=True)() if names else {}
    except UnreadableVariable as error:
        raise SettingsError(f"a {_PREFIX}* variable is not valid JSON: {error}") from None


def _merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Variables have no letter case and no dashes, so keys match without them."""
    merged = dict(below)
    spelling = {plain_key(key): key for key in below}
    for key, value in above.items():
        key = spelling.get(plain_key(key), key)
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if nested else value
    return merged


def _validate(
    written: Mapping[str, Any], variables: Mapping[str, Any], flags: Mapping[str, Any], source: str
) -> Settings:
    try:
        merged = _merge(_merge(plain_keys(written), variables), flags)
    except BadKey as error:
        raise SettingsError(f"{source}: {error.key}: {error}") from None
    for key in merged:
        if str(key).startswith("_"):  # pydantic-settings would take it for an instruction
            raise SettingsError(f"{source}: {key}: is not a known key; remove it")
    try:
        return Settings.model_validate(merged)
    except ValidationError as invalid:
        first = invalid.errors()[0]
    cause = first.get("ctx", {}).get("error")
    keys = [*first["loc"], *([cause.key] if isinstance(cause, BadKey) else [])]
    problem = str(cause) if cause else _PLAIN_WORDS.get(first["type"], first["msg"].lower())
    if keys and keys[0] in flags:
        place = f"--{str(keys[0]).replace('_', '-')}"
    elif _holds(variables, keys):
        place = _PREFIX + "__".join(key for key in keys if isinstance(key, str)).upper()
    else:
        path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)
        place = f"{source}: {path.lstrip('.')}"
    raise SettingsError(f"{place}: {problem}")


def _holds(table: Any, keys: Sequence[str | int]) -> bool:
    for key in keys:
        if not isinstance(table, Mapping):
            return True
        if plain_key(key) not in table:
            return False
        table = table[plain_key(key)]
    return True
