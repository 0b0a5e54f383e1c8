"""Flags made from a settings class. Nothing here imports the library until a value is wrong."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from experiments.terminal.text import as_typed, printable


class Settings(BaseModel):
    """Like the library's `Value`, whose import `--help` cannot wait for."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        """A choice is taken in any letter case. Other text, such as a path, stays as it is."""
        choices = _choices(cls.model_fields[str(info.field_name)].annotation)

        def spelt(item: Any) -> Any:
            return choices.get(item.lower(), item) if isinstance(item, str) else item

        return [*map(spelt, value)] if choices and isinstance(value, list | tuple) else spelt(value)

    @classmethod
    def from_flags(cls, command: str, given: dict[str, Any]) -> "Settings":
        return validated(cls, given)


def _choices(annotation: Any) -> dict[str, str]:
    """The words of every `Literal` in a type, by their lower case."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return {word.lower(): word for word in arguments if isinstance(word, str)}
    return {lower: word for inner in arguments for lower, word in _choices(inner).items()}


_MOST_FLAGS_IN_USAGE = 20
_Kind = TypeVar("_Kind", bound=Settings)


def flag(default: Any, description: str, metavar: str | None = None, **argument: Any) -> Any:
    """A field that is a flag too. Without a `metavar` it is a switch.

    `argument` may hold a `short` name, a `section` of the help, `positional=True`, `nargs`, and
    the one `command` that has the flag.
    """
    shape: dict[str, Any] = {"metavar": metavar, **argument}
    return Field(default, description=description, json_schema_extra=shape)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See {self.prog} --help.\n")


def read_flags(
    kind: type[Settings], command: str, description: str | None, argv: Sequence[str] | None
) -> dict[str, Any]:
    """The flags that were given, out of one for each of the fields that `flag` made."""
    parser = _Parser(
        prog=as_typed(f"python -m experiments.{command}"),
        usage="%(prog)s [flags]" if len(kind.model_fields) > _MOST_FLAGS_IN_USAGE else None,
        description=description and as_typed(description),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a new flag could break a script that shortens an old one
    )
    sections: dict[str, Any] = {"": parser}
    for dest, field in kind.model_fields.items():
        if not isinstance(field.json_schema_extra, dict):
            continue
        argument: dict[str, Any] = {**field.json_schema_extra, "help": field.description}
        if argument.pop("command", command) != command:
            continue
        if (section := argument.pop("section", "")) not in sections:
            sections[section] = parser.add_argument_group(section)
        if argument["metavar"] is None:
            del argument["metavar"]
            # A switch that is otherwise decided for the user can be turned off as well.
            either_way = field.default is None
            argument["action"] = argparse.BooleanOptionalAction if either_way else "store_true"
        elif field.default and not field.is_required():
            argument["help"] += f" (default: {field.default})"
        if argument.pop("positional", False):
            parser.add_argument(dest, **argument)
            continue
        name = flag_name(dest)
        names = [argument.pop("short"), name] if "short" in argument else [name]
        sections[section].add_argument(
            *names, dest=dest, default=argparse.SUPPRESS, required=field.is_required(), **argument
        )
    return vars(parser.parse_intermixed_args(argv))


def validated(
    kind: type[_Kind], given: Mapping[str, Any], origins: Mapping[str, str] | None = None
) -> _Kind:
    """The settings, or an error that names each wrong one by its flag, or by its `origins`."""
    from session.errors import ConfigError

    try:
        return kind.model_validate(given)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if fault["loc"]:
                name = str(fault["loc"][0])
                place = (origins or {}).get(name, flag_name(name))
                message = f"{place} is {fault['input']!r:.80}: {message}"
            faults.append(f"{message}.")
        raise ConfigError("\n".join(dict.fromkeys(faults))) from None


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")
