"""Typed settings that users write, in files or as KEY=VALUE, with errors that name the key."""

import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from tunetab.errors import TunetabError
from tunetab.formats.unquoted import (
    Unquoted,
    read_scalar_or_json,
    read_unquoted,
    without_words,
)

_MOST_FAULTS = 40

# A name or a path. In double quotes, the backslashes of C:\new\train.csv make control characters.
Label = Annotated[str, msgspec.Meta(min_length=1, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]


def about(title: str, description: str) -> msgspec.Meta:
    """What a form and the manual say of a setting."""
    return msgspec.Meta(title=title, description=description)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A section whose values are checked against their annotations when it is made."""

    # Keys that other tools have in this section, each with why it is refused here.
    refused_keys: ClassVar[Mapping[str, str]] = {}
    # Likewise their values, by (key, value).
    refused_values: ClassVar[Mapping[tuple[str, str], str]] = {}

    def __post_init__(self) -> None:
        for name, annotation in _annotations(type(self)).items():
            _convert(getattr(self, name), annotation, name, strict=True)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_settings(section: type[SettingsT], given: object, *, path: str = "") -> SettingsT:
    """Builds a section from nested mappings. `path` is where it lies, for messages."""
    if given is None:  # a YAML heading with nothing under it
        given = {}
    if not isinstance(given, Mapping):
        raise TunetabError(
            f"{path or 'The top level'} must hold keys and values, not {given!r:.80}."
        )
    values = _all_or_refuse(partial(_read_value, section, *item, path) for item in given.items())
    return section(**dict(zip(given, values, strict=True)))


def _read_value(section: type[Settings], key: str, value: object, path: str) -> object:
    annotation, where = _annotations(section).get(key), _join(path, key)
    if annotation is None:
        raise _unknown_key(section, str(key), path)
    if isinstance(value, str) and (reason := section.refused_values.get((key, value))):
        raise TunetabError(f"{where} cannot be {value!r}: {reason}.")
    inner = _inner_section(annotation)
    if inner is None:
        typed = read_unquoted(value, _info(annotation), where)
        return _convert(typed, annotation, where, strict=False)
    if not _is_list(annotation):
        return read_settings(inner, value, path=where)
    if not isinstance(value, list | tuple | None):
        raise TunetabError(f"{where} must be a list, not {value!r:.80}.")
    items = enumerate(value or ())
    return _all_or_refuse(partial(read_settings, inner, x, path=f"{where}[{n}]") for n, x in items)


def _all_or_refuse(reads: Iterable[Callable[[], object]]) -> tuple[object, ...]:
    """A file from another tool has many faults, and its owner should learn of them in one go."""
    values, faults = [], list[str]()
    for read in reads:
        try:
            values.append(read())
        except TunetabError as error:
            faults += str(error).splitlines()
        if len(faults) >= _MOST_FAULTS:
            break
    if faults:
        raise TunetabError("\n".join(faults[:_MOST_FAULTS]))
    return tuple(values)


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


class Described(NamedTuple):
    key: str  # a dotted path, with [0] for the items of a list of sections
    title: str
    description: str
    type: inspect.Type
    default: Any


def describe(section: type[Settings], path: str = "") -> Iterator[Described]:
    """Every setting that holds a value, in the schema's order."""
    for field in msgspec.structs.fields(section):
        key = _join(path, field.name)
        if inner := _inner_section(field.type):
            yield from describe(inner, f"{key}[0]" if _is_list(field.type) else key)
            continue
        words = getattr(inspect.type_info(field.type), "extra_json_schema", None) or {}
        default = field.default if field.default_factory is msgspec.NODEFAULT else {}
        yield Described(
            key, words.get("title", ""), words.get("description", ""), _info(field.type), default
        )


def _assign(section: type[Settings], tree: Any, key: str, value: object, path: str) -> None:
    name, _, rest = key.partition(".")
    annotation = _annotations(section).get(name)
    if annotation is None:
        raise _unknown_key(section, key, path)
    inner = _inner_section(annotation)
    if not rest:
        tree[name] = Unquoted(value) if isinstance(value, str) else value
        if inner is not None:  # a whole section, into which a later change may reach
            whole = read_scalar_or_json(value) if isinstance(value, str) else value
            checked = read_settings(section, {name: whole}, path=path)
            tree[name] = msgspec.to_builtins(getattr(checked, name))
    elif inner is None:
        raise _unknown_key(section, key, path)
    elif not _is_list(annotation):
        _assign(inner, tree[name], rest, value, _join(path, name))
    else:
        index, _, rest = rest.partition(".")
        items = tree[name] = list(tree[name]) or [msgspec.to_builtins(inner())]
        if index == str(len(items)):
            items.append(msgspec.to_builtins(inner()))
        if not index.isdecimal() or int(index) >= len(items):
            raise TunetabError(f"{_join(path, name)} has no item {index!r}; the first is [0].")
        _assign(inner, items[int(index)], rest, value, f"{_join(path, name)}[{index}]")


def _convert(value: object, annotation: Any, key: str, *, strict: bool) -> Any:
    # Lax conversion also reads numbers that arrive in quotes.
    try:
        converted = msgspec.convert(value, annotation, strict=strict)
    except msgspec.ValidationError as error:
        info = _info(annotation)
        reason = str(error).replace("`", "").replace("Expected", "expected")
        if isinstance(info, inspect.LiteralType):
            reason = "expected " + " or ".join(map(str, info.values))
        elif "matching regex" in reason:
            reason = "it holds a control character. In a path, write / for a backslash"
        elif reason.startswith("expected str") and "got object" in reason:
            reason = "expected text. Put text that holds ': ' or begins with { in quotes"
        raise TunetabError(f"{key} cannot be {value!r}: {reason}.") from error
    if isinstance(converted, float) and not math.isfinite(converted):
        raise TunetabError(f"{key} cannot be {value!r}: expected a finite number.")
    return converted


def _unknown_key(section: type[Settings], key: str, path: str) -> TunetabError:
    where = _join(path, key if key.isprintable() and key == key.strip() else ascii(key))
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
        if (inner := _inner_section(annotation)) and not _is_list(annotation):
            yield from (f"{name}.{key}" for key in _leaf_keys(inner))
        else:
            yield name


@cache
def _annotations(section: type[Settings]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def _inner_section(annotation: Any) -> type[Settings] | None:
    """The section that a field holds, alone or in a list."""
    info = _info(annotation)
    if isinstance(info, inspect.VarTupleType):
        info = info.item_type
    if isinstance(info, inspect.StructType) and issubclass(info.cls, Settings):
        return info.cls
    return None


def _is_list(annotation: Any) -> bool:
    return isinstance(_info(annotation), inspect.VarTupleType)


@cache
def _info(annotation: Any) -> inspect.Type:
    return without_words(inspect.type_info(annotation))


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
