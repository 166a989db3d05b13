"""Reads an export back, runs it, and compares it with the base model under the adapter."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import msgspec
import numpy as np

from tunetab.errors import TunetabError
from tunetab.export.chat_files import TEMPLATE_FILE, ExportedChat
from tunetab.export.contents import Contents
from tunetab.export.merged_safetensors import WEIGHTS_FILE
from tunetab.export.output import OnProgress, Output
from tunetab.export.reading_back import WrittenModel, read_gguf, read_safetensors
from tunetab.export.request import Export
from tunetab.formats.peft import LoraWeights, read_peft
from tunetab.generation.adapters import read_gguf_adapter
from tunetab.generation.context import Floats
from tunetab.generation.conversation import Conversation
from tunetab.models.model import Model, load_model
from tunetab.text.chat_settings import read_chat_settings
from tunetab.text.tokenizer import Tokenizer

QUESTION = "Hello! What can you do?"
ANSWER_TOKENS = 12
PROMPT_TOKENS = 256  # the most; a longer prompt keeps its end
# Of the logits. Rounding to f16 moves them by about 0.1%, and a misplaced tensor by about 100%.
TOLERANCE = 0.02

_VARIED_TEXT = "  It's 1,024.50 km\n\n\tfrom Zürich to 東京 — isn't it?! 🙂 def f(x): return {x}"

# Shows a stage of the work by its name and whether it counts bytes; gives what takes its progress.
Begin = Callable[[str, bool], OnProgress]


class Check(msgspec.Struct, frozen=True, kw_only=True):
    """The live model answered greedily, and the export was then fed the same tokens."""

    question: str
    answer: str
    tokens: int
    same_tokens: int  # the places at which the export would have chosen the same one
    difference: float  # of the export's logits from the live model's, relative to their spread
    adapter_effect: float  # the same figure for the base model with no adapter

    @property
    def summary(self) -> str:
        return (
            f"Read back and run: it chose the live model's token at {self.same_tokens} of "
            f"{self.tokens} places. Its logits differ by {_percent(self.difference)}; "
            f"without the adapter they differ by {_percent(self.adapter_effect)}."
        )

    @property
    def warning(self) -> str | None:
        if self.difference <= max(TOLERANCE, self.adapter_effect / 2):
            return None
        return (
            "This export differs from the live model by more than half of what the adapter "
            "changes. For the same answers, merge into the weights that it was trained on, in f16."
        )


def _percent(fraction: float) -> str:
    return f"{fraction:.2%}" if fraction >= 1e-4 or not fraction else "less than 0.01%"


def _fail(finding: str) -> TunetabError:
    return TunetabError(f"The export was read back and {finding}, so it has been discarded.")


async def check_export(
    export: Export,
    contents: Contents,
    output: Output,
    live: Model,
    *,
    unload_live: Callable[[], object],
    question: str = QUESTION,
    begin: Begin = lambda stage, in_bytes: lambda done, total: None,
) -> Check:
    """`live` has the weights that the adapter was trained on. Refuses an export that is wrong.

    A merged export is loaded only after `unload_live`, so that the GPU never holds both.
    """
    chat, device = contents.chat, live.device
    ids = chat.format.prompt_ids(
        chat.conversation(question), thinking=bool(export.prompting.thinking)
    )
    prompt = ids[-min(PROMPT_TOKENS, live.config.max_positions // 2) :]
    with ExitStack() as cleanup:
        begin("Reading the export back", False)
        written = _read_back(export, contents, output, cleanup)
        answer, expected = await _run(
            live, export.adapter, chat, prompt, begin("Running the live model", False)
        )
        _, untuned = await _run(
            live, None, chat, prompt, begin("Running the base model", False), answer
        )
        # Other weights or a coarse type make a difference that is no fault.
        exact = (
            export.stored_type in ("f16", "f32")
            and live.fingerprint == export.base.manifest.fingerprint
        )
        if isinstance(written, WrittenModel):
            unload_live()
            model, adapter = (
                await load_model(device, written, begin("Loading the export", True)),
                None,
            )
            cleanup.callback(model.dispose)
        else:
            model, adapter = live, written
        _, found = await _run(
            model, adapter, chat, prompt, begin("Running the export", False), answer
        )

    difference = _distance(found, expected)
    if not difference <= (TOLERANCE if exact else np.inf):
        raise _fail(f"its logits differ from the live model's by {difference:.1%}")
    return Check(
        question=question,
        answer=chat.format.tokenizer.decode(x for x in answer if x not in chat.stop_ids),
        tokens=len(answer),
        same_tokens=int((found.argmax(axis=1) == answer).sum()),
        difference=difference,
        adapter_effect=_distance(untuned, expected),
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
        if TEMPLATE_FILE in small:
            _check_template(contents.chat, small[TEMPLATE_FILE].decode())
        if export.format == "peft":
            return read_peft(small)
        return read_gguf_adapter(small[export.name], export.config, name=export.name)
    if export.format == "gguf":
        written = read_gguf(cleanup.enter_context(output.open(export.name)), export.name)
    else:
        written = read_safetensors(cleanup.enter_context(output.open(WEIGHTS_FILE)), small)
    _check_text(contents.chat, written.text_files, written.manifest.config)
    return written


def _check_text(
    chat: ExportedChat, files: Mapping[str, bytes], config: Mapping[str, object]
) -> None:
    ours = tokenizer = chat.format.tokenizer
    if files["tokenizer.json"] != chat.files["tokenizer.json"]:
        tokenizer = Tokenizer(files["tokenizer.json"])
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


async def _run(
    model: Model,
    adapter: LoraWeights | None,
    chat: ExportedChat,
    prompt: list[int],
    on_progress: OnProgress,
    forced: Sequence[int] = (),
) -> tuple[list[int], Floats]:
    """The answer, which is greedy unless it is `forced`, and the logits before each token."""
    most = len(forced) or min(ANSWER_TOKENS, model.config.max_positions - len(prompt))
    conversation = await Conversation.create(
        model, chat.format, adapter, n_ctx=len(prompt) + most, n_checkpoints=0
    )
    answer: list[int] = []
    logits = []
    try:
        while len(answer) < most and not (answer and answer[-1] in chat.stop_ids):
            logits.append(await conversation.step(answer[-1:] or prompt))
            answer.append(forced[len(answer)] if forced else int(logits[-1].argmax()))
            on_progress(len(answer), most)
    finally:
        await conversation.release()
    return answer, np.stack(logits)


def _distance(logits: Floats, expected: Floats) -> float:
    """A softmax ignores what is added to a whole row, and so does this."""
    spreads = [x.var(axis=1, dtype=np.float64).sum() for x in (logits - expected, expected)]
    return float(np.sqrt(spreads[0] / spreads[1]))
