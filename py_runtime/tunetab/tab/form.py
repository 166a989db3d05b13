"""A job's settings as the fields of a form. All of it follows from the job's schema."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import inspect

from tunetab.errors import TunetabError
from tunetab.formats.settings import Described, describe, flatten, with_settings
from tunetab.tab.run_messages import Setting
from tunetab.text.columns import MAPPING_ADVICE
from tunetab.training.job import Process

Kind = Literal["number", "text", "lines", "switch", "menu"]

# A tab has no folders and no login, and its browser chooses the GPU.
COMMAND_LINE_ONLY = (
    "training_folder",
    "device",
    "save.push_to_hub",
    "save.hf_repo_id",
    "save.hf_private",
)
_INDEX = re.compile(r"\[(\d+)\]")


class Field(msgspec.Struct, frozen=True, kw_only=True):
    key: str  # a dataset's are those of datasets[0]
    section: str
    title: str
    description: str
    kind: Kind
    options: list[str]  # of a menu
    default: str  # empty where it is unset


@cache
def fields() -> dict[str, Field]:
    """By key. Settings that can only have one value, or no effect in a tab, are left out."""
    sections = {
        field.name: getattr(inspect.type_info(field.type), "extra_json_schema", {})["title"]
        for field in msgspec.structs.fields(Process)
    }
    every = (_field(x, sections[re.split(r"[.\[]", x.key)[0]]) for x in describe(Process))
    return {x.key: x for x in every if x.key not in COMMAND_LINE_ONLY and len(x.options) != 1}


def _field(setting: Described, section: str) -> Field:
    kind: Kind = "text"
    members = setting.type.types if isinstance(setting.type, inspect.UnionType) else [setting.type]
    options = []
    match [member for member in members if not isinstance(member, inspect.NoneType)]:
        case [inspect.BoolType()] if len(members) == 1:
            kind = "switch"
        case [inspect.BoolType()]:
            kind, options = "menu", ["true", "false"]
        case [inspect.LiteralType(values=values)]:
            kind, options = "menu", [str(value) for value in values]
        case [inspect.IntType() | inspect.FloatType()]:
            kind = "number"
        # Free text, which may hold commas.
        case [inspect.VarTupleType(item_type=inspect.StrType(min_length=1))]:
            kind = "lines"
    return Field(
        key=setting.key,
        section=section,
        title=setting.title,
        description=setting.description,
        kind=kind,
        options=options,
        default=_as_text(setting.default, kind),
    )


def field_of(key: str) -> Field | None:
    return fields().get(_INDEX.sub("[0]", key))


def _as_text(value: object, kind: Kind) -> str:
    """As a user would type it, so that `_as_value` gives it back."""
    if not isinstance(value, tuple):
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
            value = int(value)
        return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    separator, items = "\n" if kind == "lines" else ", ", [str(item) for item in value]
    plain = all(separator.strip(" ") not in item and item == item.strip() for item in items)
    text = separator.join(items)
    return text if plain and not text.startswith("[") else json.dumps(value, ensure_ascii=False)


def _as_value(key: str, text: str) -> object:
    field = field_of(key)
    if field and field.kind == "lines":
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(text, type=list[str])
        return [line.strip() for line in text.split("\n") if line.strip()]
    return text if field and field.kind == "text" else text.strip()


def read_form(values: Mapping[str, str], base: Process) -> tuple[Process, dict[str, str]]:
    """`base` with every valid value applied, and the problem of each other one, by key."""
    changes = {key: _as_value(key, text) for key, text in values.items()}
    with suppress(TunetabError):
        return with_settings(base, changes), {}
    problems: dict[str, str] = {}
    # Twice, since one value may only be valid beside a later one.
    for key in [*changes, *changes]:
        try:
            base = with_settings(base, {key: changes[key]})
        except TunetabError as error:
            problems[key] = in_form_words(str(error))
        else:
            problems.pop(key, None)
    return base, problems


def _settings(process: Process) -> Iterator[tuple[str, Any]]:
    for key, value in flatten(process):
        if key != "datasets":
            yield key, value
            continue
        for index, dataset in enumerate(process.datasets):
            yield from flatten(dataset, f"datasets[{index}]")


def _texts(process: Process) -> Iterator[tuple[str, Field, str]]:
    for key, value in _settings(process):
        if field := field_of(key):
            yield key, field, _as_text(value, field.kind)


def typed_values(process: Process) -> dict[str, str]:
    """What a user would have to type to get this job."""
    return {key: text for key, field, text in _texts(process) if text != field.default}


def command_line_settings(process: Process) -> dict[str, Any]:
    """Those that the job sets, and that a tab has no use for."""
    given, usual = dict(flatten(process)), dict(flatten(Process()))
    return {key: given[key] for key in COMMAND_LINE_ONLY if given[key] != usual[key]}


def in_form_words(message: str) -> str:
    """Names settings as the form labels them, instead of by their keys in a job."""

    def title(key: re.Match[str]) -> str:
        field = field_of(key[0])
        return field.title if field else key[0]

    message = message.replace(MAPPING_ADVICE, "Say which column is which under Columns.")
    return re.sub(r"\b[a-z]+(\[\d+\])?(\.[a-z_]+)+", title, message)


def _section(key: str, field: Field) -> str:
    index = _INDEX.search(key)
    return f"Dataset {int(index[1]) + 1}" if index else field.section


def _in_words(field: Field, text: str) -> str:
    if "quantize" in field.key and text == "false":
        return "As stored"
    return {"true": "On", "false": "Off"}.get(text, text) if field.kind != "text" else text


def list_settings(process: Process) -> dict[str, list[Setting]]:
    """By section. Those that are unset are left out."""
    sections: dict[str, list[Setting]] = {}
    for key, field, text in _texts(process):
        if text:
            setting = Setting(field.title, _in_words(field, text), text != field.default)
            sections.setdefault(_section(key, field), []).append(setting)
    return sections


def differing_settings(processes: Sequence[Process]) -> dict[str, list[str]]:
    """By title, each job's value of the settings in which they differ."""
    jobs = [{key: text for key, _, text in _texts(process)} for process in processes]
    differences = {}
    for key in dict.fromkeys(key for job in jobs for key in job):
        field = field_of(key)
        assert field is not None
        values = [job.get(key, "") for job in jobs]
        if len(set(values)) > 1 and {*values} != {"", field.default}:
            title = field.title
            if key != field.key or title in differences:
                title = f"{title} ({_section(key, field)})"
            differences[title] = [_in_words(field, value) for value in values]
    return differences
