"""Answers prompts side by side: one prefill for all, then one step for a token of each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.generation.answer import Answer, Event
from tunetab.generation.completion import CompletionParams
from tunetab.generation.context import Context
from tunetab.generation.decoding import Run, decode
from tunetab.generation.prompts import Prompt, prompt_ids, unwrapped
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.guidance import negative_ids
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.sampling.sampler import Sampler
from tunetab.generation.sequence import CachedSequence
from tunetab.generation.snapshot import Snapshot, start_from
from tunetab.text.chat import ChatFormat


class Request(NamedTuple):
    answer: Answer
    sampler: Sampler
    prompts: list[list[int]]  # its own, then the negative one if it has guidance


def read_request(
    prompt: Prompt,
    params: CompletionParams,
    *,
    context: Context,
    chat: ChatFormat,
    lexicon: Lexicon,
    prefix: Snapshot | None,
    emit: Callable[[Event], None],
) -> Request:
    """Refuses whatever is wrong with it, before the cache is touched."""
    config, n_ctx = context.model.config, context.n_ctx
    if not isinstance(prefix, Snapshot | None):
        raise TunetabError(f"A prefix is a Snapshot, not {type(prefix).__name__}.")
    after = prefix.tokens if prefix else ()
    ids = prompt_ids(
        prompt, chat, config, n_ctx=n_ctx, after=after, thinking=params.enable_thinking
    )
    prompts = [ids]
    if (negative := negative_ids(unwrapped(prompt), ids, params, chat)) is not None:
        if context.options.n_parallel < 2:
            raise TunetabError(
                "Guidance runs the negative prompt as a second sequence, so it needs a context "
                "with n_parallel of at least 2."
            )
        prompts.append(prompt_ids(negative, chat, config, n_ctx=n_ctx))
    # The last token drawn is never fed, so it needs no place.
    room = n_ctx - max(map(len, prompts)) + 1
    answer = Answer(ids, params, chat, room=room, emit=emit)
    return Request(answer, Sampler(params, lexicon, ids), prompts)


async def answer_all(
    context: Context, gpu: DeviceSampler, requests: Sequence[Request], *, prefix: Snapshot | None
) -> None:
    for wave in _waves(requests, context.options.n_parallel):
        await _answer_together(context, gpu, wave, prefix)


def _waves(requests: Sequence[Request], sequences: int) -> Iterator[list[Request]]:
    wave: list[Request] = []
    for request in requests:
        if sum(len(member.prompts) for member in [*wave, request]) > sequences:
            yield wave
            wave = []
        wave.append(request)
    yield wave


class _Seated(NamedTuple):
    request: Request
    sequences: list[CachedSequence]  # one for each of its prompts


async def _answer_together(
    context: Context, gpu: DeviceSampler, wave: list[Request], prefix: Snapshot | None
) -> None:
    free = iter(context.sequences)
    seats = [_Seated(request, [next(free) for _ in request.prompts]) for request in wave]
    for request, sequences in seats:
        cached = [
            start_from(prefix, context, sequence, ids)
            for sequence, ids in zip(sequences, request.prompts, strict=True)
        ]
        request.answer.begin(cached=cached[0])
    await _prefill(context, seats)
    await context.model.device.check()
    for request in wave:
        request.answer.end_prefill()

    going = [(seat, _run_of(seat)) for seat in seats if not seat.request.answer.finished]
    while going:
        async with aclosing(decode(context, gpu, [run for _, run in going])) as tokens:
            async for index, token, probs in tokens:
                (request, _), run = going[index]
                request.answer.add(token, probs)
                if request.answer.finished:
                    run.stop()
        for seat, run in going:
            if run.finished:
                seat.request.answer.finish()
        # Any that are left met a change of the adapter, and go on under the new one.
        going = [(seat, run) for seat, run in going if not run.finished]
        for (request, sequences), _ in going:
            for sequence, ids in zip(sequences, request.prompts, strict=True):
                context.assign(sequence, ids + request.answer.drawn)
        await _prefill(context, [seat for seat, _ in going])


def _run_of(seat: _Seated) -> Run[CachedSequence]:
    (answer, sampler, _), (own, *negative) = seat
    return Run(own, sampler, most=answer.most, negative=next(iter(negative), None))


async def _prefill(context: Context, seats: list[_Seated]) -> None:
    """The sequences that go on to draw get the first rows of the logits, in order of slot."""
    drawing = [s.slot for request, sequences in seats if request.answer.most for s in sequences]
    await context.catch_up(
        [sequence for seat in seats for sequence in seat.sequences],
        logit_rows={slot: row for row, slot in enumerate(drawing)},
        prompts=True,
    )
