"""Streams a turn's answers from the GPU. Each side has its own cache, so both write at once."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field

from msgspec.structs import replace

from tunetab.generation.completion import Canvas, CompletionParams, Piece
from tunetab.generation.generator import Generator
from tunetab.generation.options import DEFAULT_CONTEXT
from tunetab.generation.prompts import Messages, prompt_ids
from tunetab.generation.reasoning import has_thinking_switch, opens_reasoning, split_reasoning
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.tab.areas import Area
from tunetab.tab.chat.conversation import Answer, Side, Token
from tunetab.tab.chat.messages import AnswerGrew
from tunetab.tab.shell import Shell
from tunetab.tab.subjects import Subject, adapter_of, manifest_of
from tunetab.text.chat import ChatFormat

_ALTERNATIVES = 5


@dataclass
class _Loaded:
    subject: Subject
    model: Model
    chat: ChatFormat
    adapter: Adapter | None
    generators: dict[Side, Generator] = field(default_factory=dict)


class Answerer:
    def __init__(self, shell: Shell, area: Area) -> None:
        self._shell = shell
        self._area = area
        self._loaded: _Loaded | None = None
        self._on_gpu = ExitStack()
        self.can_think: dict[str, bool] = {}  # by model, once it has been loaded

    def unload(self) -> None:
        """Nothing may be answering. The model stays with the engine."""
        self._loaded = None
        self._on_gpu.close()

    async def answer(
        self,
        subject: Subject,
        answers: list[Answer],
        messages: Mapping[Side, Messages],
        params: CompletionParams,
    ) -> None:
        loaded = await self._load(subject)
        for answer in answers:
            await self._prepare(loaded, answer, messages[answer.side], params)
        self._area.idle()
        if params.seed == -1:  # one for both sides, so that chance treats them alike
            params = replace(params, seed=random.getrandbits(32))
        streams = [
            asyncio.ensure_future(
                self._stream(loaded.generators[answer.side], answer, messages[answer.side], params)
            )
            for answer in answers
        ]
        try:
            await asyncio.gather(*streams)
        finally:
            for stream in streams:
                stream.cancel()
            await asyncio.wait(streams)

    async def _load(self, subject: Subject) -> _Loaded:
        shell, area = self._shell, self._area
        if self._loaded and self._loaded.subject != subject:
            self.unload()
        manifest = await manifest_of(subject, shell, area)
        model = await shell.engine.model(manifest, area)
        if self._loaded is None or self._loaded.model is not model:
            self.unload()
            chat = await shell.engine.chat_format(manifest, area)
            self.can_think[subject.model] = has_thinking_switch(chat)
            area.begin("Getting ready to answer")
            adapter = None
            if subject.run is not None:
                adapter = await Adapter.create(model, await adapter_of(subject, shell, area))
                self._on_gpu.callback(adapter.dispose)
            self._loaded = _Loaded(subject, model, chat, adapter)
            self._on_gpu.callback(_dispose_all, self._loaded.generators)
        return self._loaded

    async def _prepare(
        self, loaded: _Loaded, answer: Answer, messages: Messages, params: CompletionParams
    ) -> None:
        """The context doubles as the conversation grows, up to what the model allows."""
        config, side = loaded.model.config, answer.side
        most = config.max_positions
        ids = prompt_ids(messages, loaded.chat, config, n_ctx=most, thinking=params.enable_thinking)
        needed = len(ids) + (params.n_predict if params.n_predict >= 0 else DEFAULT_CONTEXT)
        n_ctx = min(max(DEFAULT_CONTEXT, 1 << (needed - 1).bit_length()), most)
        sequences = 1 if params.guidance_scale == 1 else 2
        if kept := loaded.generators.get(side):
            context = kept.context
            if context.n_ctx < n_ctx or context.options.n_parallel < sequences:
                loaded.generators.pop(side).dispose()
        adapter = loaded.adapter if side == "tuned" else None
        if side not in loaded.generators:
            loaded.generators[side] = await Generator.create(
                loaded.model, loaded.chat, adapter, n_ctx=n_ctx, n_parallel=sequences
            )
        if adapter:
            await loaded.generators[side].scale_adapter(answer.strength)

    async def _stream(
        self, generator: Generator, answer: Answer, messages: Messages, params: CompletionParams
    ) -> None:
        prompt = generator.format_chat(messages, thinking=params.enable_thinking)
        constrained = bool(params.grammar) or params.json_schema is not None
        opened, written = opens_reasoning(prompt) and not constrained, ""
        async with aclosing(generator.generate(messages, params)) as events:
            async for event in events:
                draft = []
                if isinstance(event, Piece):
                    written += event.text
                    answer.reasoning, answer.text = split_reasoning(written, opened=opened)
                    _add_token(answer, event, generator.chat)
                elif isinstance(event, Canvas):
                    draft = list(zip(event.texts, event.accepted, strict=True))
                else:
                    answer.ending = "limit" if event.stopped_limit else "complete"
                    if event.truncated:
                        answer.ending = "context"
                    answer.tokens_per_second = event.timings.predicted_per_second
                    self._shell.changed()
                    continue
                self._shell.emit(AnswerGrew(answer.side, answer.reasoning, answer.text, draft))


def _dispose_all(generators: Mapping[Side, Generator]) -> None:
    for generator in generators.values():
        generator.dispose()


def _add_token(answer: Answer, piece: Piece, chat: ChatFormat) -> None:
    if piece.token_id is None:
        return
    answer.token_count += 1
    if piece.probs is None:
        return
    own = next((x.prob for x in piece.probs if x.token_id == piece.token_id), None)
    name = chat.tokenizer.token_bytes(piece.token_id).decode(errors="backslashreplace")
    likeliest = [(x.tok_str, x.prob) for x in piece.probs[:_ALTERNATIVES]]
    answer.tokens.append(Token(piece.text, name, own, likeliest))
    if answer.reasoning and not answer.text:
        answer.reasoning_tokens = len(answer.tokens)
