"""Runs the token loop and the sampling kernels on logits that a test supplies."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams
from tunetab.generation.decoding import Run, decode
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.sampling.sampler import Sampler
from tunetab.graph.allocation import Allocation, write_tensor
from tunetab.graph.tensor import round_up
from tunetab.text.tokenizer import Tokenizer

END_IDS = frozenset({2})


def make_lexicon(tokenizer_json, vocab_size):
    return Lexicon(
        SimpleNamespace(tokenizer=Tokenizer(tokenizer_json), stop_ids=END_IDS), vocab_size
    )


@dataclass
class Job:
    """One completion of a model that gives these logits [steps, vocabulary], whatever it is fed."""

    logits: np.ndarray
    params: dict
    prompt: list = field(default_factory=lambda: [7])
    negative_logits: np.ndarray | None = None
    stop_after: int | None = None


@dataclass
class Outcome:
    tokens: list = field(default_factory=list)
    probs: list = field(default_factory=list)
    on_device: bool = False
    error: str | None = None
    whole_reads: int = 0  # in its batch
    # For each of its sequences: what the steps read on the GPU, and what it holds in the end.
    fed: list = field(default_factory=list)
    held: list = field(default_factory=list)


class ScriptedSequence:
    def __init__(self, slot, logits, prompt):
        self.slot, self.logits, self.tokens = slot, logits, list(prompt)
        self.fed = []
        self.unconfirmed = 0

    def confirm(self, token):
        assert self.unconfirmed > 0
        self.unconfirmed -= 1
        self.tokens.append(token)

    def rewind(self, length):
        del self.tokens[length:]
        self.unconfirmed = 0


class ScriptedContext:
    stale = False

    def __init__(self, device, rows, vocab_size):
        self.device, self.vocab_size = device, vocab_size
        self.memory = Allocation(device)
        self.logits = self.memory.declare(rows, round_up(vocab_size, 4))
        self.drawn = self.memory.declare(rows, 1, "u32")
        self.whole_reads = 0

    async def prepare_steps(self, count):
        assert count <= self.logits.rows.capacity

    def write_drawn(self, ids):
        write_tensor(self.device, self.drawn, np.array(ids))

    def step(self, sequences):
        drawn = self.device.read(self.drawn.binding)
        for row, sequence in enumerate(sequences):
            sequence.fed.append((drawn, row))
            sequence.unconfirmed += 1
        self.show([sequence.logits[len(sequence.fed)] for sequence in sequences])

    def show(self, rows):
        """NaN fills the padding and the rows not in use."""
        padded = np.full((self.logits.rows.capacity, self.logits.width), np.nan, np.float32)
        padded[: len(rows), : self.vocab_size] = rows
        write_tensor(self.device, self.logits, padded)


@asynccontextmanager
async def scripted(device, rows, vocab_size):
    context = ScriptedContext(device, rows, vocab_size)
    await context.memory.allocate()
    gpu = await DeviceSampler.create(device, context.logits, context.drawn, vocab_size=vocab_size)
    read_logits = gpu.read_logits

    def counted(row):
        context.whole_reads += 1
        return read_logits(row)

    gpu.read_logits = counted
    try:
        yield context, gpu
    finally:
        gpu.dispose()
        context.memory.dispose()


def keep_in_flight(gpu, burst):
    """Runs ahead as on a fast GPU, by the same amount every time."""
    gpu.pace = SimpleNamespace(
        bursts_in_flight=2, burst=burst, restart=lambda: None, arrived=lambda steps, at: None
    )


async def run_batches(device, tokenizer_json, batches, *, burst=3):
    """Each batch is a list of jobs that run side by side. Gives their outcomes, in one list."""
    vocab_size = batches[0][0].logits.shape[1]
    lexicon = make_lexicon(tokenizer_json, vocab_size)
    rows = max(sum(1 + (job.negative_logits is not None) for job in jobs) for jobs in batches)
    outcomes = []
    async with scripted(device, rows, vocab_size) as (context, gpu):
        if burst:
            keep_in_flight(gpu, burst)
        for jobs in batches:
            outcomes += await _run_batch(context, gpu, lexicon, jobs)
    return outcomes


async def _run_batch(context, gpu, lexicon, jobs):
    sequences, runs = [], []

    def seat(logits, prompt):
        sequences.append(ScriptedSequence(2 * len(sequences), logits, prompt))
        return sequences[-1]

    for job in jobs:
        # The negative comes first, so that a run's own row is not simply its index.
        negative = None if job.negative_logits is None else seat(job.negative_logits, [9])
        sampler = Sampler(CompletionParams(**job.params), lexicon, job.prompt)
        runs.append(
            Run(seat(job.logits, job.prompt), sampler, most=len(job.logits), negative=negative)
        )
    context.show([sequence.logits[0] for sequence in sequences])
    context.whole_reads = 0

    outcomes = [Outcome(on_device=run.sampler.on_device) for run in runs]
    try:
        async with aclosing(decode(context, gpu, runs)) as tokens:
            async for index, token, probs in tokens:
                outcomes[index].tokens.append(token)
                outcomes[index].probs.append({item.token_id: item.prob for item in probs or ()})
                if len(outcomes[index].tokens) == jobs[index].stop_after:
                    runs[index].stop()
    except TunetabError as error:
        outcomes[0].error = str(error)
    for run, outcome in zip(runs, outcomes, strict=True):
        outcome.whole_reads = context.whole_reads
        for sequence in run.sequences:
            assert not sequence.unconfirmed
            reads = await asyncio.gather(*(read for read, _ in sequence.fed))
            rows = [row for _, row in sequence.fed]
            outcome.fed.append(
                [memoryview(r).cast("I")[i] for r, i in zip(reads, rows, strict=True)]
            )
            outcome.held.append(sequence.tokens)
    return outcomes


async def top_candidates(device, tokenizer_json, logits, counts):
    """For each count, the ids, the logits and the bounds on the total weight of every row."""
    lexicon = make_lexicon(tokenizer_json, logits.shape[1])
    found = {}
    async with scripted(device, *logits.shape) as (context, gpu):
        context.show(logits)
        for count in counts:
            sampler = Sampler(CompletionParams(top_k=count, temperature=0.5), lexicon, [7])
            gpu.assign([sampler.selection(row, row) for row in range(len(logits))])
            found[count] = [
                (
                    head.ids,
                    head.scores,
                    [tuple(head.total(head.weights(t).sum(), t)) for t in (1, 0.5)],
                )
                for head in await gpu.likeliest()
            ]
    return found
