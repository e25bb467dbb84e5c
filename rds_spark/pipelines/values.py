"""The values of a job's flags and YAML keys before they get a type: `${NAME}` is filled in, none is empty."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jsonargparse
import yaml

from rds_spark.errors import ParameterError

SETTINGS = ("read", "other_read", "conf")  # passed on to Spark: a mapping in YAML, KEY=VALUE as a flag
_VARIABLE = re.compile(r"\$\{(\S+?)\}")


def read_config(path: str) -> dict[str, Any]:
    """Return the options in a YAML file."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8") as file:
            options = jsonargparse.get_loader("yaml")(file.read())
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ParameterError(f"{path} is not YAML, at line {line}: {error.problem}.") from None
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise ParameterError(f"Cannot read the config file {path}: {error}.") from None
    if not isinstance(options, dict):
        raise ParameterError(f"{path} holds no options. Write one on each line, as in input: data/events.")
    return {key: _settings(key, it) if key in SETTINGS else _value(key, it) for key, it in options.items()}


def checked_flags(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments, whose values stand behind a flag or behind its equals sign."""
    key = "An argument"
    for argument in arguments:
        if argument.startswith("--"):
            flag, equals, text = argument.partition("=")
            key = flag.removeprefix("--").replace("-", "_")
            yield f"{flag}={_value(key, text)}" if equals else flag
        else:
            yield _value(key, argument)


def setting(flag: str, text: str) -> tuple[str, str]:
    """Split KEY=VALUE. An error shows the key alone, since the rest may be a secret."""
    key, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"\S+", key):
        shown = re.sub(r"([^\w.-]).*", r"\1***", text, flags=re.DOTALL)
        raise ParameterError(f"{flag} takes KEY=VALUE, with no space in KEY, not {shown!r}.")
    return key, value


def _value(key: str, value: Any) -> Any:
    if isinstance(value, str) and value.strip():
        return _VARIABLE.sub(lambda it: _variable(key, it[1]), value)
    if isinstance(value, list) and value:
        return [_value(f"An item of {key}", it) for it in value]
    if isinstance(value, dict) and value:
        return {name: _value(f"{key}.{name}", it) for name, it in value.items()}
    if isinstance(value, int | float):
        return value
    # An unset variable in a shell or a template leaves this.
    raise ParameterError(f"{key} is empty. Give it a value, or leave it out.")


def _settings(key: str, settings: Any) -> dict[str, Any]:
    """A setting may be '', and Spark and Hadoop fill in their own ${spark.x} and ${env:X}."""
    if not isinstance(settings, dict) or None in settings.values():
        raise ParameterError(f"{key} takes indented lines of KEY: VALUE, each with its value.")

    def filled(found: re.Match[str]) -> str:
        return _variable(key, found[1]) if found[1].isidentifier() else found[0]

    return {name: _VARIABLE.sub(filled, it) if isinstance(it, str) else it for name, it in settings.items()}


def _variable(key: str, name: str) -> str:
    """Left in SQL, a variable that Spark does not know would become '' without an error."""
    value = os.environ.get(name.removeprefix("env:"), "")
    if not value.strip():
        raise ParameterError(
            f"{key} uses ${{{name}}}, but no environment variable of that name has a value. "
            "Set it, or write the value in its place."
        )
    return value
