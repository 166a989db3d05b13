"""Streams a completion of messages, text or token ids."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams, CompletionResult, Piece, Timings
from tunetab.generation.context import Context
from tunetab.generation.sampling import Logits, Sampler
from tunetab.generation.stopping import StopFilter
from tunetab.models.config import ModelConfig
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.text.chat import ChatFormat
from tunetab.text.tokenizer import TextStream

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]

DEFAULT_CONTEXT = 2048
# A long prompt is fed in parts of this many tokens, between which `stop` is heard.
PROMPT_PART = 512


def prompt_ids(prompt: Prompt, chat: ChatFormat, config: ModelConfig, *, n_ctx: int) -> list[int]:
    """Messages go through the chat template; text and ids are taken as they are."""
    if isinstance(prompt, str):
        ids = chat.raw_ids(prompt)
    elif messages := [dict(item) for item in prompt if isinstance(item, Mapping)]:
        if len(messages) != len(prompt):
            raise TunetabError("A prompt is text, messages or token ids, and not a mixture.")
        ids = chat.prompt_ids(messages)
    else:
        ids = [_token_id(item, config.vocab_size) for item in prompt]
    if not ids:
        raise TunetabError("The prompt is empty.")
    if len(ids) > n_ctx:
        raise TunetabError(
            f"The prompt has {len(ids):,} tokens and the context holds {n_ctx:,} (the model "
            f"allows {config.max_positions:,}). Shorten the prompt or the conversation."
        )
    return ids


def _token_id(item: object, vocab_size: int) -> int:
    if not isinstance(item, Integral) or not 0 <= int(item) < vocab_size:
        raise TunetabError(f"{item!r} is not a token id from 0 to {vocab_size - 1}.")
    return int(item)


class Generator:
    """One conversation's cache. Starting a completion cancels the one before."""

    def __init__(self, context: Context, chat: ChatFormat, config: ModelConfig, n_ctx: int) -> None:
        self.context = context
        self.chat = chat
        self.n_ctx = n_ctx
        self._config = config
        self._current: object | None = None  # identifies the completion that may use the context
        self._advancing = asyncio.Lock()

    @classmethod
    async def create(
        cls,
        model: Model,
        chat: ChatFormat,
        adapter: Adapter | None = None,
        *,
        n_ctx: int | None = None,
    ) -> Self:
        if n_ctx is None:
            n_ctx = min(DEFAULT_CONTEXT, model.config.max_positions)
        context = await Context.create(model, n_ctx=n_ctx, adapter=adapter)
        return cls(context, chat, model.config, n_ctx)

    def stop(self) -> None:
        """Ends the current completion early. It still gives its result, marked `cancelled`."""
        self._current = None

    def dispose(self) -> None:
        self.stop()
        self.context.dispose()

    async def complete(
        self, prompt: Prompt, params: CompletionParams | None = None
    ) -> CompletionResult:
        events = [event async for event in self.generate(prompt, params)]
        assert isinstance(events[-1], CompletionResult)
        return events[-1]

    async def generate(
        self, prompt: Prompt, params: CompletionParams | None = None
    ) -> AsyncGenerator[Piece | CompletionResult, None]:
        """Pieces whose texts join to the result's, then the result."""
        params = params or CompletionParams()
        ids = prompt_ids(prompt, self.chat, self._config, n_ctx=self.n_ctx)
        end_ids = {end for end in self.chat.stop_ids if end < self._config.vocab_size}
        sampler = Sampler(params, banned=end_ids if params.ignore_eos else ())
        stream, stops = TextStream(self.chat.tokenizer), StopFilter(params.stop)
        self._current = ticket = object()

        began = time.perf_counter()
        async with self._advancing:
            cached = self.context.reuse_prefix(ids) if self._current is ticket else 0
        logits = await self._logits_after(ids, ticket)
        prefilled = time.perf_counter()

        drawn: list[int] = []
        texts: list[str] = []
        ended = limited = full = False
        finished = params.n_predict == 0
        while logits is not None and not finished:
            drawn.append(token := sampler.draw(logits))
            ended, limited = token in end_ids, len(drawn) == params.n_predict
            full = len(ids) + len(drawn) > self.n_ctx and not limited
            text = "" if ended else stops.push(stream.push(token))
            finished = ended or limited or full or stops.found is not None
            if finished:
                text += stops.push(stream.flush()) + stops.flush()
            texts.append(text)
            yield Piece(text=text, token_id=token)
            if not finished:
                logits = await self._logits_after(ids + drawn, ticket)

        if held := stops.flush():  # only after a cancellation, which also drops half a character
            texts.append(held)
            yield Piece(text=held, token_id=None)
        stopped_limit = logits is not None and not ended and stops.found is None
        yield CompletionResult(
            text="".join(texts),
            token_ids=drawn,
            tokens_predicted=len(drawn),
            tokens_evaluated=len(ids),
            tokens_cached=cached,
            truncated=full and stopped_limit,
            stopped_eos=ended,
            stopped_word=stops.found is not None,
            stopped_limit=stopped_limit,
            stopping_word=stops.found or "",
            cancelled=logits is None,
            timings=Timings.of(
                prompt=(len(ids) - cached, prefilled - began),
                predicted=(len(drawn), time.perf_counter() - prefilled),
            ),
        )

    async def _logits_after(self, ids: list[int], ticket: object) -> Logits | None:
        """None once cancelled. Feeds all that the cache lacks, even if it was emptied meanwhile."""
        async with self._advancing:
            while self._current is ticket:
                start = len(self.context.tokens)
                logits = await self.context.advance(ids[start : start + PROMPT_PART])
                if start + PROMPT_PART >= len(ids) and self._current is ticket:
                    return logits
        return None
