"""Runs the live model and an export on the same tokens, and measures how their logits differ."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
import numpy as np

from tunetab.errors import OutOfMemoryError
from tunetab.export.chat_files import ExportedChat
from tunetab.formats.arrays import Floats
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import LoraWeights
from tunetab.generation.conversation import Conversation
from tunetab.gpu.device import Device, describe_bytes
from tunetab.models.model import Model, load_model
from tunetab.models.room import MOST_ON_SOFTWARE
from tunetab.progress import OnProgress

ANSWER_TOKENS = 12
PROMPT_TOKENS = 256  # the most; a longer prompt keeps its end

# Shows a stage of the work by its name and whether it counts bytes; gives what takes its progress.
Begin = Callable[[str, bool], OnProgress]


class Live(NamedTuple):
    """The weights that the adapter was trained on."""

    model: Model
    unload: Callable[[], object]  # called before a merged export loads: the GPU never holds both


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """The live model answered greedily, and the export was then fed the same tokens."""

    question: str
    answer: str
    tokens: int
    same_tokens: int  # the places at which the export would have chosen the same one
    difference: float  # of the export's logits from the live model's, relative to their spread
    adapter_effect: float  # the same figure for the base model with no adapter


async def load_to_compare(device: Device, source: ModelSource, on_progress: OnProgress) -> Model:
    """A software adapter would not refuse one that is too large: the system would end it."""
    if device.adapter.software and (size := source.manifest.download_size) > MOST_ON_SOFTWARE:
        raise OutOfMemoryError(f"{describe_bytes(size)} is too much for {device.adapter.name}.")
    return await load_model(device, source, on_progress)


async def compare(
    live: Live,
    adapter: LoraWeights,
    written: ModelSource | LoraWeights,
    chat: ExportedChat,
    *,
    question: str,
    begin: Begin,
) -> Comparison:
    model, thinking = live.model, bool(chat.prompting.thinking)
    ids = chat.format.prompt_ids(chat.conversation(question), thinking=thinking)
    prompt = ids[-min(PROMPT_TOKENS, model.config.max_positions // 2) :]
    answer, expected = await _run(
        model, adapter, chat, prompt, begin("Running the live model", False)
    )
    _, untuned = await _run(
        model, None, chat, prompt, begin("Running the base model", False), answer
    )
    with ExitStack() as cleanup:
        if not isinstance(written, LoraWeights):
            live.unload()
            model = await load_to_compare(model.device, written, begin("Loading the export", True))
            cleanup.callback(model.dispose)
        lora = written if isinstance(written, LoraWeights) else None
        _, found = await _run(model, lora, chat, prompt, begin("Running the export", False), answer)
    return Comparison(
        question=question,
        answer=chat.format.tokenizer.decode(x for x in answer if x not in chat.stop_ids),
        tokens=len(answer),
        same_tokens=int((found.argmax(axis=1) == answer).sum()),
        difference=_distance(found, expected),
        adapter_effect=_distance(untuned, expected),
    )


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
