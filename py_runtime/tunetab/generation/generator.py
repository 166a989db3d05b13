"""A model, a chat format and a context as one object: text in; text, logits or vectors out."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats
from tunetab.generation.answer import Event
from tunetab.generation.batch import Request, answer_all, read_request
from tunetab.generation.completion import (
    CompletionParams,
    CompletionResult,
    Piece,
    read_completion_params,
)
from tunetab.generation.context import Context
from tunetab.generation.conversation import Conversation, Tokens
from tunetab.generation.diffusion.denoiser import CanvasStep, Conditioning, Denoiser
from tunetab.generation.diffusion.params import check_params, read_schedule
from tunetab.generation.diffusion.sampler import CanvasSampler
from tunetab.generation.prompts import Prompt, token_ids
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.snapshot import Snapshot
from tunetab.generation.speed import BenchResult, bench
from tunetab.models.config import ModelConfig
from tunetab.text.chat import ChatFormat

Params = CompletionParams | Mapping[str, object] | None


class Generator(Conversation):
    """Adds completions to all that a `Conversation` does. Overlapping calls wait their turn."""

    def __init__(self, chat: ChatFormat, config: ModelConfig, context: Context | None) -> None:
        super().__init__(chat, config, context)
        self.lexicon = Lexicon(chat, config.vocab_size)
        self._sampler: DeviceSampler | None = None
        self._denoiser: Denoiser | None = None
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
                self._read_params(given),
                context=self.context,
                chat=self.chat,
                lexicon=self.lexicon,
                prefix=prefix,
                emit=partial(lambda index, event: emit((index, event)), index),
            )
            for index, (prompt, given) in enumerate(zip(prompts, each, strict=True))
        ]

    def _read_params(self, given: Params) -> CompletionParams:
        named = given if isinstance(given, Mapping) else {}
        params = (
            given
            if isinstance(given, CompletionParams)
            else read_completion_params({} if given is None else given)
        )
        check_params(params, self.config, self.chat, named=named)
        return params

    async def _answer(self, requests: list[Request], prefix: Snapshot | None) -> None:
        context = self.context
        if self.config.canvas_length:
            for answer, _, _ in requests:
                schedule = read_schedule(answer.params, self.chat)
                await CanvasSampler(context, await self.denoiser(), answer, schedule).write(prefix)
            return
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
        """A piece for each token, whose texts join to the result's, and then the result.

        A block-diffusion model also gives a `Canvas` after each step, ahead of the pieces.
        """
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

    async def denoiser(self) -> Denoiser:
        if self._denoiser is None:
            self._denoiser = await Denoiser.create(self.context)
            self.cleanup.callback(self._denoiser.dispose)
        return self._denoiser

    async def canvas_logits(self, canvas: Tokens, self_conditioning: Conditioning = None) -> Floats:
        """[canvas, vocabulary], of a canvas that follows the conversation's tokens."""
        ids = token_ids(canvas, self.config.vocab_size)

        async def run() -> Floats:
            return await (await self.denoiser()).logits(ids, self_conditioning)

        return await self._turns.run(run)

    async def canvas_step(
        self, canvas: Tokens, self_conditioning: Conditioning = None, *, temperature: float = 1.0
    ) -> CanvasStep:
        """As `canvas_logits`, but only each position's argmax and entropy leave the GPU."""
        ids = token_ids(canvas, self.config.vocab_size)

        async def run() -> CanvasStep:
            return await (await self.denoiser()).step(
                ids, self_conditioning, temperature=temperature
            )

        return await self._turns.run(run)

    def stop(self) -> None:
        """Ends the running and waiting completions. Each gives its result, marked `cancelled`."""
        for task in self._completions:
            task.cancel()

    async def bench(self, pp: int = 512, tg: int = 128, pl: int = 1, nr: int = 3) -> BenchResult:
        """Times `pl` sequences of `pp` prompt and `tg` generated tokens, `nr` times.

        It runs in a context of its own, so this one keeps its conversation.
        """
        return await self._turns.run(partial(bench, self, pp=pp, tg=tg, pl=pl, nr=nr))
