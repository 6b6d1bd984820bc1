"""The exception for invalid input, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

# A table can have thousands of columns, which would make the message unreadable.
_MAX_LISTED_CHOICE_COUNT = 30


class InputError(ValueError):
    """Invalid data, settings or options. The message gives the cause and the fix."""


def make_unknown_choice_error(
    kind: str,
    name: str,
    choices: Iterable[str],
    alternative: str = "",
    *,
    is_repeatable: bool = False,
) -> InputError:
    """Return an error that suggests the choice closest to `name`, or else lists `choices`.

    `kind` is a noun such as "column". `alternative` describes valid values outside `choices`.
    `is_repeatable` is whether the option may be given several times.
    """
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    problem = f"Unknown {kind} {name!r}."
    parts = name.split(",")
    if len(parts) > 1 and all(part.strip().lower() in choices_by_lowercase for part in parts):
        if is_repeatable:
            return InputError(f"{problem} For several, repeat the option.")
        return InputError(f"{problem} Give one value, not a list.")
    if matches := get_close_matches(name.lower(), choices_by_lowercase, n=1):
        return InputError(f"{problem} Did you mean {choices_by_lowercase[matches[0]]!r}?")
    choice_list = format_list(choices_by_lowercase.values(), _MAX_LISTED_CHOICE_COUNT)
    if alternative:
        choice_list += f", or {alternative}"
    return InputError(f"{problem} Choose from {choice_list}.")


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and count the rest: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix
