"""Typed groups of settings. One declaration gives a YAML key, a ROS parameter and a line of the docs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from epivot.documents import read_yaml
from epivot.errors import InputError


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass it with `frozen=True`; a field is `name: Annotated[type, Meta(description=...)] = value`."""


Group = TypeVar("Group", bound=Settings)


class Setting(NamedTuple):
    name: str  # dotted, for a field of a nested group
    value: Any
    description: str
    type: msgspec.inspect.Type  # with its limits or choices


def describe(group: Settings, prefix: str = "") -> Iterator[Setting]:
    info = msgspec.inspect.type_info(type(group))
    assert isinstance(info, msgspec.inspect.StructType)
    for field in info.fields:
        value, kind, description = getattr(group, field.name), field.type, ""
        if isinstance(kind, msgspec.inspect.Metadata):
            description, kind = (kind.extra_json_schema or {}).get("description", ""), kind.type
        if isinstance(value, Settings):
            yield from describe(value, f"{prefix}{field.name}.")
        else:
            yield Setting(prefix + field.name, value, description, kind)


def updated(group: Group, values: Mapping[str, Any], source: str = "settings") -> Group:
    """A validated copy of `group` with `values`, whose keys may be nested or dotted."""
    tree = msgspec.to_builtins(group)
    _merge(tree, values)
    try:
        # Not strict: YAML reads 1e-3 as text, and so does a command line.
        return msgspec.convert(tree, type(group), strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from error


def load(defaults: Group, path: Path) -> Group:
    return updated(defaults, read_yaml(path), str(path))


def layered(defaults: Group, path: Path | None, options: Mapping[str, Any], source: str = "--set") -> Group:
    """The defaults, then the file if there is one, then those of a command line's options that were given."""
    given = {name: value for name, value in options.items() if value is not None}
    return updated(load(defaults, path) if path else defaults, given, source)


def _merge(tree: dict[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        name, _, rest = str(key).partition(".")
        nested = {rest: value} if rest else value
        if isinstance(nested, Mapping) and isinstance(tree.get(name), dict):
            _merge(tree[name], nested)
        else:
            tree[name] = nested
