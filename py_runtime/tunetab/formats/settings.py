"""Typed settings that users write, in files or as KEY=VALUE, with errors that name the key."""

import difflib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import inspect

from tunetab.errors import TunetabError


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A section whose values are checked against their annotations when it is made."""

    # Keys that other tools have in this section, each with why it is refused here.
    refused_keys: ClassVar[Mapping[str, str]] = {}

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            _convert(getattr(self, field.name), field.type, field.name, strict=True)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_settings(section: type[SettingsT], given: object, *, path: str = "") -> SettingsT:
    """Builds a section from nested mappings. `path` is where it lies, for messages."""
    if given is None:  # a YAML heading with nothing under it
        given = {}
    if not isinstance(given, Mapping):
        raise TunetabError(f"{path or 'The top level'} must hold keys and values, not {given!r}.")
    annotations = _annotations(section)
    values: dict[str, Any] = {}
    for key, value in given.items():
        if key not in annotations:
            raise _unknown_key(section, str(key), path)
        where = _join(path, key)
        inner = _inner_section(annotations[key])
        if inner is None:
            values[key] = _convert(value, annotations[key], where, strict=False)
        elif inner is annotations[key]:
            values[key] = read_settings(inner, value, path=where)
        elif isinstance(value, list | tuple):
            values[key] = tuple(
                read_settings(inner, item, path=f"{where}[{index}]")
                for index, item in enumerate(value)
            )
        else:
            raise TunetabError(f"{where} must be a list, not {value!r}.")
    return section(**values)


def with_settings(settings: SettingsT, changes: Mapping[str, object]) -> SettingsT:
    """A copy with values replaced by dotted path, such as `train.lr` or `datasets[0].folder_path`.

    A value may be text as typed on a command line, which is read by the type of its setting.
    """
    tree = msgspec.to_builtins(settings)
    for key, value in changes.items():
        _assign(type(settings), tree, key.replace("[", ".").replace("]", ""), value, "")
    return read_settings(type(settings), tree)


def flatten(settings: Settings, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value with its dotted path."""
    for key, value in msgspec.structs.asdict(settings).items():
        if isinstance(value, Settings):
            yield from flatten(value, _join(path, key))
        else:
            yield _join(path, key), value


def _assign(section: type[Settings], tree: Any, key: str, value: object, path: str) -> None:
    name, _, rest = key.partition(".")
    annotation = _annotations(section).get(name)
    if annotation is None:
        raise _unknown_key(section, key, path)
    inner = _inner_section(annotation)
    if not rest:
        tree[name] = _read_text(value, annotation) if isinstance(value, str) else value
        if inner is not None:  # a whole section, into which a later change may reach
            checked = read_settings(section, {name: tree[name]}, path=path)
            tree[name] = msgspec.to_builtins(getattr(checked, name))
    elif inner is None:
        raise _unknown_key(section, key, path)
    elif inner is annotation:
        _assign(inner, tree[name], rest, value, _join(path, name))
    else:
        index, _, rest = rest.partition(".")
        items = tree[name] = list(tree[name]) or [msgspec.to_builtins(inner())]
        if not index.isdecimal() or int(index) >= len(items):
            raise TunetabError(f"{_join(path, name)} has no item {index!r}; the first is [0].")
        _assign(inner, items[int(index)], rest, value, f"{_join(path, name)}[{index}]")


def _read_text(text: str, annotation: Any) -> object:
    info = inspect.type_info(annotation)
    if isinstance(info, inspect.UnionType):
        # Where text is a value too, "none" may mean something else, as quantize=none does.
        takes_text = any(isinstance(member, inspect.StrType) for member in info.types)
        if info.includes_none and text.lower() in (["null"] if takes_text else ["null", "none"]):
            return None
        info = info.types[0]
    if isinstance(info, inspect.StrType | inspect.LiteralType):
        return text
    if not isinstance(info, inspect.VarTupleType | inspect.TupleType):
        return _read_number_or_json(text)
    if isinstance(listed := _read_number_or_json(text), list):
        return listed
    # Free text, such as a stop string, may itself hold commas and brackets.
    if isinstance(info, inspect.VarTupleType) and info.item_type == inspect.StrType(min_length=1):
        return [text]
    return [_read_number_or_json(item.strip(" '\"")) for item in text.strip("[]()").split(",")]


def _read_number_or_json(text: str) -> object:
    """What is neither stays text, for `_convert` to accept or to name in its error."""
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text)
    return text


def _convert(value: object, annotation: Any, key: str, *, strict: bool) -> Any:
    # Lax conversion also reads numbers that arrive as text: YAML takes 1e-4 for a string.
    try:
        converted = msgspec.convert(value, annotation, strict=strict)
    except msgspec.ValidationError as error:
        info = inspect.type_info(annotation)
        reason = str(error).replace("`", "").replace("Expected", "expected")
        if isinstance(info, inspect.LiteralType):
            reason = "expected " + " or ".join(map(str, info.values))
        raise TunetabError(f"{key} cannot be {value!r}: {reason}.") from error
    if isinstance(converted, float) and not math.isfinite(converted):
        raise TunetabError(f"{key} cannot be {value!r}: expected a finite number.")
    return converted


def _unknown_key(section: type[Settings], key: str, path: str) -> TunetabError:
    where = _join(path, key)
    if reason := section.refused_keys.get(key.partition(".")[0]):
        return TunetabError(f"The setting {where} {reason}.")
    known = list(_leaf_keys(section))
    ending = key.rpartition(".")[2].lower()
    close = (
        [name for name in known if name.rpartition(".")[2] == ending]
        or difflib.get_close_matches(key, [*known, *_annotations(section)], n=1, cutoff=0.7)
        or [name for name in known if ending in (_initials(name), *name.split("_"))]
        or [name for name in known if name == _initials(ending)]
    )
    if close:
        return TunetabError(f"Unknown setting {where}. Did you mean {_join(path, close[0])}?")
    names = ", ".join(_annotations(section))
    return TunetabError(f"Unknown setting {where}. {path or 'The top level'} has: {names}.")


def _initials(name: str) -> str:
    return "".join(word[:1] for word in name.split("_"))


def _leaf_keys(section: type[Settings]) -> Iterator[str]:
    for name, annotation in _annotations(section).items():
        if (inner := _inner_section(annotation)) and inner is annotation:
            yield from (f"{name}.{key}" for key in _leaf_keys(inner))
        else:
            yield name


def _annotations(section: type[Settings]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def _inner_section(annotation: Any) -> type[Settings] | None:
    """The section that a field holds, alone or in a list."""
    info = inspect.type_info(annotation)
    if isinstance(info, inspect.VarTupleType):
        info = info.item_type
    if isinstance(info, inspect.StructType) and issubclass(info.cls, Settings):
        return info.cls
    return None


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
