"""A model, a chat format and a context as one object: text in; text, logits or vectors out."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from tunetab.errors import TunetabError
from tunetab.generation.answer import Event
from tunetab.generation.batch import Request, answer_all, read_request
from tunetab.generation.completion import (
    CompletionParams,
    CompletionResult,
    Piece,
    read_completion_params,
)
from tunetab.generation.context import Context
from tunetab.generation.conversation import Conversation
from tunetab.generation.prompts import Prompt
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.snapshot import Snapshot
from tunetab.generation.speed import BenchResult, bench
from tunetab.models.config import ModelConfig
from tunetab.text.chat import ChatFormat

Params = CompletionParams | Mapping[str, object] | None


def _read_params(params: Params) -> CompletionParams:
    if isinstance(params, CompletionParams):
        return params
    return read_completion_params({} if params is None else params)


class Generator(Conversation):
    """Adds completions to all that a `Conversation` does. Overlapping calls wait their turn."""

    def __init__(self, chat: ChatFormat, config: ModelConfig, context: Context | None) -> None:
        super().__init__(chat, config, context)
        self.lexicon = Lexicon(chat, config.vocab_size)
        self._sampler: DeviceSampler | None = None
        self._completions: set[asyncio.Future[None]] = set()

    async def generate_batch(
        self,
        prompts: Sequence[Prompt],
        params: Params | Sequence[Params] = None,
        *,
        prefix: Snapshot | None = None,
    ) -> AsyncGenerator[tuple[int, Event], None]:
        """The events of `generate`, each with its prompt's index. `n_parallel` advance at once."""
        events: asyncio.Queue[tuple[int, Event] | None] = asyncio.Queue()
        requests = self._read_requests(prompts, params, prefix, events.put_nowait)

        def ended(task: asyncio.Future[None]) -> None:
            self._completions.discard(task)
            if task.cancelled():
                for request in requests:
                    request.answer.finish(cancelled=True)
            else:
                task.exception()  # a reader that left has no use for it, and asyncio would log it
            events.put_nowait(None)

        task = self._turns.start(partial(self._answer, requests, prefix))
        task.add_done_callback(ended)
        self._completions.add(task)
        try:
            while (event := await events.get()) is not None:
                yield event
            if not task.cancelled():
                task.result()
        finally:
            task.cancel()

    def _read_requests(
        self,
        prompts: Sequence[Prompt],
        params: Params | Sequence[Params],
        prefix: Snapshot | None,
        emit: Callable[[tuple[int, Event]], None],
    ) -> list[Request]:
        if isinstance(prompts, str | Mapping):
            raise TunetabError("A batch takes a list of prompts.")
        each = params if isinstance(params, Sequence) else [params] * len(prompts)
        if len(each) != len(prompts):
            raise TunetabError(f"{len(prompts)} prompts came with {len(each)} sets of parameters.")
        return [
            read_request(
                prompt,
                _read_params(given),
                context=self.context,
                chat=self.chat,
                lexicon=self.lexicon,
                prefix=prefix,
                emit=partial(lambda index, event: emit((index, event)), index),
            )
            for index, (prompt, given) in enumerate(zip(prompts, each, strict=True))
        ]

    async def _answer(self, requests: list[Request], prefix: Snapshot | None) -> None:
        context = self.context
        if self._sampler is None:
            self._sampler = await DeviceSampler.create(
                context.model.device,
                context.logits,
                context.drawn,
                vocab_size=self.config.vocab_size,
            )
            self.cleanup.callback(self._sampler.dispose)
        await answer_all(context, self._sampler, requests, prefix=prefix)

    async def complete_batch(
        self,
        prompts: Sequence[Prompt],
        params: Params | Sequence[Params] = None,
        *,
        prefix: Snapshot | None = None,
    ) -> list[CompletionResult]:
        async with aclosing(self.generate_batch(prompts, params, prefix=prefix)) as events:
            results = {n: event async for n, event in events if isinstance(event, CompletionResult)}
        return [results[index] for index in range(len(prompts))]

    async def complete(
        self, prompt: Prompt, params: Params = None, *, prefix: Snapshot | None = None
    ) -> CompletionResult:
        return (await self.complete_batch([prompt], [params], prefix=prefix))[0]

    async def generate(
        self, prompt: Prompt, params: Params = None, *, prefix: Snapshot | None = None
    ) -> AsyncGenerator[Event, None]:
        """A piece for each token, whose texts join to the result's, and then the result."""
        async with aclosing(self.generate_batch([prompt], [params], prefix=prefix)) as events:
            async for _, event in events:
                yield event

    async def stream_text(
        self, prompt: Prompt, params: Params = None, *, prefix: Snapshot | None = None
    ) -> AsyncGenerator[str, None]:
        async with aclosing(self.generate(prompt, params, prefix=prefix)) as events:
            async for event in events:
                if isinstance(event, Piece) and event.text:
                    yield event.text

    async def stream_tokens(
        self, prompt: Prompt, params: Params = None, *, prefix: Snapshot | None = None
    ) -> AsyncGenerator[int, None]:
        async with aclosing(self.generate(prompt, params, prefix=prefix)) as events:
            async for event in events:
                if isinstance(event, Piece) and event.token_id is not None:
                    yield event.token_id

    def stop(self) -> None:
        """Ends the running and waiting completions. Each gives its result, marked `cancelled`."""
        for task in self._completions:
            task.cancel()

    async def bench(self, pp: int = 512, tg: int = 128, pl: int = 1, nr: int = 3) -> BenchResult:
        """Times `pl` sequences of `pp` prompt and `tg` generated tokens, `nr` times.

        It runs in a context of its own, so this one keeps its conversation.
        """
        return await self._turns.run(partial(bench, self, pp=pp, tg=tg, pl=pl, nr=nr))
