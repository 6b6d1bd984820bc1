"""Options as users write them: parsed from a config or `--set`, merged, and validated."""

import math
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from ..utils import limits
from ..utils.errors import InputError, make_unknown_choice_error
from ..utils.files import read_limited_bytes

# Documented keys, with values that are not validated yet.
Options = dict[str, Any]

_LIST_KEYS = "hidden", "bandwidth", "costs", "baselines"


def merge_options(base: Options, overrides: Options) -> Options:
    """Return `base` updated by `overrides`.

    An override for all costs also replaces that key in the `per_cost` entries of `base`. Entries
    with a `cost` key are exempt, since their settings define what the entry's name means.
    """
    base_per_cost, override_per_cost = _get_per_cost(base), _get_per_cost(overrides)
    per_cost = {
        name: {
            key: value for key, value in entry.items() if key not in overrides or "cost" in entry
        }
        for name, entry in base_per_cost.items()
    }
    for name, entry in override_per_cost.items():
        per_cost[name] = per_cost.get(name, {}) | dict(entry)
    per_cost = {name: entry for name, entry in per_cost.items() if entry}
    shared = {key: value for key, value in (base | overrides).items() if key != "per_cost"}
    return shared | {"per_cost": per_cost} if per_cost else shared


def _get_per_cost(options: Options) -> Mapping[str, Options]:
    per_cost = options.get("per_cost", {})
    if isinstance(per_cost, Mapping) and all(isinstance(v, Mapping) for v in per_cost.values()):
        return per_cost
    raise InputError("per_cost takes a cost and a setting, as in per_cost.mse.epochs=30.")


def validate_options[Struct: msgspec.Struct](
    options: Options, struct_type: type[Struct], display_names: Mapping[str, str] = {}
) -> Struct:
    """Convert `options` to a `struct_type`. Error messages use `display_names` for the keys."""
    fields = _get_fields_by_key(struct_type)
    values = {}
    for key, value in options.items():
        if key not in fields:
            raise make_unknown_choice_error("setting", key, fields)
        field, display_name = fields[key], display_names.get(key, key)
        normalized = _normalize_value(key, value)
        try:
            values[field.name] = msgspec.convert(normalized, field.type, strict=False)
        except msgspec.ValidationError as error:
            if choices := getattr(msgspec.inspect.type_info(field.type), "values", None):
                raise make_unknown_choice_error(display_name, str(value), choices) from None
            reason = str(error).split(" - at ")[0].replace("`", "")
            raise InputError(f"{display_name} cannot be {value!r}. {reason}.") from None
    return struct_type(**values)


@cache
def _get_fields_by_key(struct_type: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct_type)}


def _normalize_value(key: str, value: Any) -> Any:
    """For a list-valued key, return its distinct items, sorted if they are numbers."""
    value = _to_builtin(value)
    if key not in _LIST_KEYS or value == "auto":
        return value
    items = as_list(value.split(",") if isinstance(value, str) else value)
    items = [_to_builtin(item) for item in items]
    if key == "hidden":
        items = [size for item in items for size in _parse_hidden_sizes(item)]
        _reject_repeated_sizes(items)
    items = [item for index, item in enumerate(items) if item not in items[:index]]
    are_numbers = all(isinstance(item, int | float) and not math.isnan(item) for item in items)
    return sorted(items) if are_numbers else items


def _to_builtin(value: Any) -> Any:
    """Convert NumPy scalars and arrays to Python numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_hidden_sizes(item: Any) -> list[Any]:
    """Expand a string such as "2-12"."""
    if not isinstance(item, str):
        return [item]
    match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", item)
    sizes = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not sizes:
        raise InputError(f"hidden cannot be {item!r}. Give sizes as in 2-12 or 3,5.")
    limits.check_limit(len(sizes), limits.MAX_HIDDEN_SIZES, "hidden sizes")
    return list(sizes)


def _reject_repeated_sizes(sizes: list[Any]) -> None:
    """Raise InputError for a list such as 100,100,10, which reads as the sizes of three layers."""
    for index, size in enumerate(sizes):
        if size in sizes[:index]:
            raise InputError(
                f"hidden repeats {size!r}. Its values are alternatives for one hidden layer, "
                "not the sizes of several layers. Give each size once."
            )


def as_list(value: Any) -> list[Any]:
    """Convert a list, tuple or range to a list, and wrap any other value in one."""
    if isinstance(value, range):
        limits.check_limit(len(value), limits.MAX_HIDDEN_SIZES, "values in a range")
    return list(value) if isinstance(value, list | tuple | range) else [value]


def read_config(path: Path) -> Options:
    try:
        return tomllib.loads(read_limited_bytes(path).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def parse_assignments(assignments: list[str]) -> Options:
    """Parse `KEY=VALUE` pairs. A value is TOML where it parses as that, and otherwise a string."""
    options: Options = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise InputError(f"--set takes KEY=VALUE, as in --set epochs=15, not {assignment!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip()
        for key_part in reversed(key.strip().split(".")):
            value = {key_part: value}
        options = merge_options(options, value)
    return options
