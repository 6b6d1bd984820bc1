"""Two features that Typer lacks: option groups, and an error for a repeated option."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from ..utils.errors import InputError

if TYPE_CHECKING:
    pass


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees the fields of each dataclass parameter as parameters."""
    parameters = signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }
    expanded: list[Parameter] = []
    for name, parameter in parameters.items():
        expanded += signature(groups[name]).parameters.values() if name in groups else [parameter]

    def call_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    call_command.__name__, call_command.__doc__ = command.__name__, command.__doc__
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    vars(call_command)["__signature__"] = Signature(
        [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in expanded]
    )
    return call_command


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option. Typer would keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, passed_options = self.make_parser(ctx).parse_args(list(args))
        for option in passed_options:
            is_repeatable = option.multiple or vars(option).get("is_flag")
            if passed_options.count(option) > 1 and not is_repeatable:
                raise InputError(f"{option.opts[0]} takes one value. Give it once.")
        return super().parse_args(ctx, args)
