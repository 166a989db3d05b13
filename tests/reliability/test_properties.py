"""A parser answers or refuses, whatever it is given; a stream does not depend on its cuts."""

import copy
import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiny_runs import random_lora, save_tiny_chat_model
from tunetab.errors import TunetabError
from tunetab.export.adapter_upload import read_uploaded_adapter
from tunetab.export.backup import read_backup
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.gguf_lora import write_gguf_lora
from tunetab.formats.manifest import read_manifest
from tunetab.formats.peft import CONFIG_FILE, read_peft, write_peft
from tunetab.formats.session import Conditions, SessionHeader, read_session, write_session
from tunetab.formats.settings import describe, with_settings
from tunetab.generation.adapters import gguf_layout
from tunetab.generation.grammar import Grammar
from tunetab.generation.stopping import StopFilter
from tunetab.models.config import read_config
from tunetab.text.chat import ChatFormat
from tunetab.text.tokenizer import TextStream
from tunetab.training.job import Process, read_job, write_job

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

_ODD_VALUES = [None, True, 0, -1, 1, 3, 0.5, 1e300, 2**70, "", "(", "x", [], [None], [1], {}]


def _places(value, path=()):
    """The paths into a JSON value. Of a long container, only its first items."""
    yield path
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if len(keys) < 60 else keys[:2]:
            yield from _places(value[key], (*path, key))


def one_change_away(document):
    """Every copy with one value replaced or removed."""
    for *path, last in list(_places({"root": document}))[1:]:
        for new in [*_ODD_VALUES, ...]:
            changed = container = copy.deepcopy({"root": document})
            for key in path:
                container = container[key]
            if new is ...:
                del container[last]
            else:
                container[last] = new
            yield (*path, last, new), changed.get("root")


def crashes(read, document):
    """The changes that `read` answers with anything but a result or a refusal."""
    read(document)
    found = {}
    for change, changed in one_change_away(document):
        try:
            read(changed)
        except TunetabError:
            pass
        except Exception as error:  # noqa: BLE001 (reported all at once)
            found[repr(change)] = repr(error)
    return found


@pytest.fixture(scope="module")
def model(store, tmp_path_factory):
    folder = save_tiny_chat_model(tmp_path_factory.mktemp("model"), family="qwen3.5")
    manifest = store.open(folder).manifest
    config = read_config(manifest.config)
    files = {name: (folder / name).read_bytes() for name in manifest.files}
    weights = random_lora(config, rank=1, layers=[1])
    return SimpleNamespace(manifest=manifest, config=config, files=files, weights=weights)


@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3.5", "gemma3"])
def test_a_changed_config_is_read_or_refused(tmp_path, family):
    folder = save_tiny_chat_model(tmp_path, family=family)
    published = json.loads((folder / "config.json").read_text())
    del published["architectures"]

    def read(changed):
        if isinstance(changed, dict):
            read_config(changed).weight_shapes()

    assert crashes(read, published) == {}


def test_a_changed_manifest_is_read_or_refused(model):
    first = dict([next(iter(model.manifest.tensors.items()))])
    small = msgspec.structs.replace(model.manifest, config={}, tensors=first)
    document = json.loads(msgspec.json.encode(small))
    assert crashes(lambda changed: read_manifest(json.dumps(changed).encode()), document) == {}


def test_a_changed_adapter_config_is_read_or_refused(model):
    files = write_peft(model.weights, base_model="tiny")

    def read(changed):
        assert np.isfinite(read_peft(files | {CONFIG_FILE: json.dumps(changed).encode()}).scale)

    assert crashes(read, json.loads(files[CONFIG_FILE])) == {}


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_changed_tokenizer_works_or_is_refused(model, name):
    def read(changed):
        files = model.files | {name: json.dumps(changed).encode()}
        chat = ChatFormat(files, config=model.manifest.config)
        chat.tokenizer.decode(chat.tokenizer.encode("the é <|im_end|>"))

    assert crashes(read, json.loads(model.files[name])) == {}


def test_a_changed_json_schema_compiles_or_is_refused():
    schema = {
        "type": "object",
        "properties": {
            "name": {"type": "string", "pattern": "^[a-z]+$"},
            "day": {"type": "string", "format": "date"},
            "size": {"anyOf": [{"enum": ["s", 1]}, {"type": "integer", "minimum": 2}]},
            "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
        },
        "required": ["name"],
        "additionalProperties": False,
        "$defs": {"tag": {"type": "string", "maxLength": 3}},
    }
    assert crashes(Grammar.from_json_schema, schema) == {}


_NOTATION = [*'"\\[]^-(){},|*+?.$#:=<> \nax0u9', "root", "::=", "(?", "\\u", "\\x", "é", "\ud800"]


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(_NOTATION), max_size=10).map("".join))
def test_any_text_compiles_or_is_refused_as_a_grammar_and_as_a_pattern(text):
    with suppress(TunetabError):
        assert isinstance(Grammar.from_gbnf(f"root ::= {text}"), Grammar)
    with suppress(TunetabError):
        assert isinstance(Grammar.from_json_schema({"type": "string", "pattern": text}), Grammar)


_YAML = [*"\n\t :-[]{},'\"\\#|>?!&*~a1.", "\n  ", ": ", "- ", "<<", "&a ", "*a", "null", "1e9", "é"]
_YAML += [
    "!!int ",
    "!!float ",
    "!!bool ",
    "!!binary ",
    "!!timestamp ",
    "!!set ",
    "!!map ",
    "\\ud800",
]
_yaml_texts = st.lists(st.sampled_from(_YAML), max_size=6).map("".join)


@settings(seeded, max_examples=300)
@given(
    text=_yaml_texts,
    place=st.sampled_from(
        ["%s", "meta: %s", "meta: {a: %s}", "format_version: %s", 'config: {name: "%s"}']
    ),
    name=st.sampled_from(["job.yaml", "job.yaml", "job.json"]),
)
def test_any_text_is_refused_as_a_job_or_reads_back_once_written(text, place, name):
    try:
        job = read_job((place % text).encode(), name=name)
    except TunetabError as error:
        assert str(error).encode().startswith(name.encode())  # noqa: PT017 (either is right)
    else:
        assert read_job(write_job(job)) == job


@settings(seeded, max_examples=300)
@given(
    key=st.sampled_from([setting.key for setting in describe(Process)]),
    value=_yaml_texts | st.sampled_from([*_ODD_VALUES, "nan", "1e999", "[NaN]", "9" * 30]),
    name=st.sampled_from(["job.yaml", "job.json", "job.json", "job.json"]),
)
def test_any_value_is_refused_for_a_setting_or_reads_back_once_written(key, value, name):
    try:
        process = with_settings(Process(), {key: value})
    except TunetabError as error:
        assert key.split(".")[0] in str(error) or key.split(".")[-1] in str(error)  # noqa: PT017
    else:
        assert read_job(write_job(process, name=name), name=name).process == process


def _with_one_byte_changed(draw, data):
    # Half the draws fall in the header, which is a small share of the bytes.
    position = draw(st.integers(0, min(len(data), 2500) - 1) | st.integers(0, len(data) - 1))
    changed = data[:position] + bytes([data[position] ^ draw(st.integers(1, 255))])
    return changed + draw(st.sampled_from([data[position + 1 :], b""]))


@seeded
@given(data=st.data())
def test_a_damaged_checkpoint_is_never_taken_for_another(model, data):
    weights = replace(model.weights, pairs=dict([next(iter(model.weights.pairs.items()))]))
    sound = Checkpoint(
        base_model="tiny",
        base_fingerprint="00",
        step=3,
        adapter=weights,
        first_moments=weights.pairs,
        second_moments=weights.pairs,
    ).to_bytes()
    with suppress(TunetabError):
        assert Checkpoint.from_bytes(_with_one_byte_changed(data.draw, sound)).to_bytes() == sound


def test_a_backup_with_a_damaged_directory_is_refused_or_read_whole(checkout):
    def read(data):
        backup = read_backup(io.BytesIO(data), name="run.tunetab")
        return backup.checkpoints, backup.inputs.to_files()

    sound = (checkout / "tests/stored/1/run.tunetab").read_bytes()
    whole, directory = read(sound), zipfile.ZipFile(io.BytesIO(sound)).start_dir
    for at in range(directory, len(sound)):
        with suppress(TunetabError):
            assert read(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :]) == whole


@seeded
@given(data=st.data(), name=st.sampled_from(["a.zip", "a.gguf"]))
def test_a_damaged_upload_is_refused_or_is_an_adapter_of_the_same_modules(model, data, name):
    file = io.BytesIO()
    if name == "a.gguf":
        file.write(write_gguf_lora(model.weights, gguf_layout(model.config), {}))
    else:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for part, content in write_peft(model.weights, base_model="tiny").items():
                archive.writestr(part, content)
    damaged = _with_one_byte_changed(data.draw, file.getvalue())
    with suppress(TunetabError):
        read = read_uploaded_adapter({name: damaged}, model.config)
        assert read.pairs.keys() == model.weights.pairs.keys()


@seeded
@given(data=st.data())
def test_a_damaged_session_is_refused(data):
    conditions = Conditions(
        model_fingerprint="00",
        adapter_fingerprint=None,
        adapter_scale=0.0,
        cache_type_k="f32",
        cache_type_v="f32",
        rope_freq_base=None,
        rope_freq_scale=None,
    )
    header = SessionHeader(model="tiny", conditions=conditions, tokens=[1], part_sizes=[4, 4])
    with pytest.raises(TunetabError):
        read_session(_with_one_byte_changed(data.draw, write_session(header, [b"keys", b"vals"])))


@seeded
@given(st.lists(st.text("abc", min_size=1, max_size=3), max_size=3), st.lists(st.text("abc")))
def test_text_ends_before_the_first_stop_string_to_be_complete_however_it_is_cut(stops, pieces):
    text, stop_filter = "".join(pieces), StopFilter(stops)
    expected = text, None
    for end in range(len(text) + 1):
        if complete := [stop for stop in stops if text[:end].endswith(stop)]:
            word = max(complete, key=len)
            expected = text[: end - len(word)], word
            break
    shown = "".join([*map(stop_filter.push, pieces), stop_filter.flush()])
    assert (shown, stop_filter.found) == expected


_PARTS_OF_CHARACTERS = st.sampled_from([*"é€🧪a".encode(), 0xFF, 0xED, 0xA0])


@seeded
@given(st.lists(st.lists(_PARTS_OF_CHARACTERS, max_size=3).map(bytes)))
def test_streamed_bytes_decode_as_they_do_whole(tokens):
    stream = TextStream(SimpleNamespace(token_bytes=tokens.__getitem__))
    pieces = [*map(stream.push, range(len(tokens))), stream.flush()]
    assert "".join(pieces) == b"".join(tokens).decode(errors="replace")
