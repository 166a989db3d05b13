"""Reads an export back, and checks it against the base model under the adapter."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack

import msgspec
import numpy as np

from tunetab.errors import DeviceError, TunetabError
from tunetab.export.chat_files import TEMPLATE_FILE, ExportedChat
from tunetab.export.comparison import Begin, Comparison, Live, compare
from tunetab.export.contents import Contents
from tunetab.export.merged_safetensors import WEIGHTS_FILE
from tunetab.export.output import Output
from tunetab.export.reading_back import WrittenModel, read_gguf, read_safetensors
from tunetab.export.request import Export
from tunetab.formats.peft import LoraWeights, read_peft
from tunetab.generation.adapters import read_gguf_adapter
from tunetab.progress import unreported
from tunetab.text.chat_settings import read_chat_settings
from tunetab.text.tokenizer import Tokenizer

QUESTION = "Hello! What can you do?"
# Of the logits. Rounding to f16 moves them by about 0.1%, and a misplaced tensor by about 100%.
TOLERANCE = 0.02

_VARIED_TEXT = "  It's 1,024.50 km\n\n\tfrom Zürich to 東京 — isn't it?! 🙂 def f(x): return {x}"
_NOT_RUN = "Read back, but not run on the GPU."
_DROWNED = (
    "This export differs from the live model by more than half of what the adapter changes. For "
    "the same answers, export in f16, and merge into the weights that it was trained on."
)
_MAGNIFIED = (
    f"This export differs from the live model by more than {TOLERANCE:.0%}. The adapter changes "
    "the model so much that rounding shows. A PEFT adapter in f32 is an exact copy."
)


class Check(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    passed: bool = False  # it was compared with the live model, and gave no cause for a warning
    warning: str | None = None
    comparison: Comparison | None = None


async def check_export(
    export: Export,
    contents: Contents,
    output: Output,
    open_live: Callable[[], AbstractAsyncContextManager[Live]] | None,
    *,
    question: str = QUESTION,
    begin: Begin = lambda stage, in_bytes: unreported,
) -> Check:
    """Refuses an export that is wrong. One that cannot be run is only read back."""
    with ExitStack() as cleanup:
        begin("Reading the export back", False)
        written = _read_back(export, contents, output, cleanup)
        if isinstance(written, LoraWeights) and _is_copy(written, export.adapter):
            summary = "Read back: its scale and every weight equal the live adapter's."
            return Check(summary=summary, passed=True)
        if open_live is None or contents.chat is None:
            return Check(summary=_NOT_RUN)
        try:
            async with open_live() as live:
                same_base = live.model.fingerprint == export.base.manifest.fingerprint
                found = await compare(
                    live, export.adapter, written, contents.chat, question=question, begin=begin
                )
        except DeviceError as error:
            return Check(summary=_NOT_RUN, warning=f"It could not be run to check it. {error}")

    # Other weights or a coarse type make a difference that is no fault.
    exact = same_base and export.stored_type in ("f16", "f32")
    # A wild adapter magnifies rounding. Its export does not pass, but is the best there can be.
    allowed = max(TOLERANCE, found.adapter_effect / 10) if exact else math.inf
    if not found.difference < allowed:
        raise _fail(f"its logits differ from the live model's by {found.difference:.1%}")
    passed = found.difference <= (TOLERANCE if exact else max(TOLERANCE, found.adapter_effect / 2))
    warning = None if passed else _MAGNIFIED if exact else _DROWNED
    summary = (
        f"Read back and run: it chose the live model's token at {found.same_tokens} of "
        f"{found.tokens} places. Its logits differ by {_percent(found.difference)}; without the "
        f"adapter they differ by {_percent(found.adapter_effect)}."
    )
    return Check(summary=summary, passed=passed, warning=warning, comparison=found)


def _percent(fraction: float) -> str:
    if 0 < fraction < 1e-4:
        return "less than 0.01%"
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{fraction:.2%}"


def _fail(finding: str) -> TunetabError:
    return TunetabError(f"The export was read back and {finding}, so it has been discarded.")


def _is_copy(written: LoraWeights, adapter: LoraWeights) -> bool:
    return (
        math.isclose(written.scale, adapter.scale, rel_tol=1e-6)  # GGUF holds alpha in f32
        and written.pairs.keys() == adapter.pairs.keys()
        and all(
            all(map(np.array_equal, x, adapter.pairs[path])) for path, x in written.pairs.items()
        )
    )


def _read_back(
    export: Export, contents: Contents, output: Output, cleanup: ExitStack
) -> WrittenModel | LoraWeights:
    small = {}
    for usual, name in contents.names.items():
        if isinstance(contents.files[name], bytes):
            with output.open(name) as file:
                small[usual] = file.read()
    if not export.merges:
        if contents.chat and TEMPLATE_FILE in small:
            _check_template(contents.chat, small[TEMPLATE_FILE].decode())
        if export.format == "peft":
            return read_peft(small)
        return read_gguf_adapter(small[export.name], export.config, name=export.name)
    if export.format == "gguf":
        written = read_gguf(cleanup.enter_context(output.open(export.name)), export.name)
    else:
        written = read_safetensors(cleanup.enter_context(output.open(WEIGHTS_FILE)), small)
    assert contents.chat is not None
    _check_text(contents.chat, written.text_files, written.manifest.config)
    return written


def _check_text(
    chat: ExportedChat, files: Mapping[str, bytes], config: Mapping[str, object]
) -> None:
    ours = tokenizer = chat.format.tokenizer
    if files["tokenizer.json"] != chat.files["tokenizer.json"]:
        tokenizer = Tokenizer(files["tokenizer.json"], files.get("tokenizer_config.json"))
    text = chat.prompt_text(chat.conversation(_VARIED_TEXT))
    if tokenizer.encode(text) != ours.encode(text):
        raise _fail("its tokenizer gives other tokens than the model's")
    settings = read_chat_settings(files, config=config, tokenizer=tokenizer)
    if not set(chat.stop_ids) <= set(settings.eos_ids):
        raise _fail("it lacks a stop token")
    _check_template(chat, settings.template or "")


def _check_template(chat: ExportedChat, template: str) -> None:
    """Given the question alone, it has to add the system prompt itself."""
    messages = chat.conversation(QUESTION)
    if not template or chat.prompt_text(messages[-1:], template) != chat.prompt_text(messages):
        raise _fail("its chat template gives another prompt than training did")
