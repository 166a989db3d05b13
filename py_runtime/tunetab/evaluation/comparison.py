"""Puts the same rows to the base model and to the adapter, a few rows at a time."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, aclosing
from typing import NamedTuple

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.evaluation.losses import Losses
from tunetab.evaluation.results import Outcome, Row
from tunetab.evaluation.settings import EvaluationSettings
from tunetab.formats.peft import LoraWeights
from tunetab.generation.completion import CompletionParams, CompletionResult
from tunetab.generation.generator import Generator
from tunetab.generation.reasoning import opens_reasoning, split_reasoning
from tunetab.models.config import ModelConfig
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.tuning import FEW_ROWS
from tunetab.progress import OnProgress, unreported
from tunetab.text.chat import ChatFormat
from tunetab.text.example import Example, count_supervised

# Sequences decode side by side while their caches hold no more than this together.
_CACHED_TOKENS = 4096


class _Question(NamedTuple):
    prompt: list[int]  # the very ids that training puts before the answer
    expected: str
    most: int  # tokens to generate


async def compare(
    model: Model,
    chat: ChatFormat,
    weights: LoraWeights,
    examples: Sequence[Example],
    settings: EvaluationSettings,
    *,
    on_progress: OnProgress = unreported,
) -> AsyncGenerator[Row, None]:
    """In the examples' order. `on_progress` counts each example twice, once for each model."""
    examples = examples[: settings.max_rows]
    check_examples(examples, model.config)
    questions = [_question(example, chat, settings) for example in examples]
    needed = max((len(q.prompt) + q.most for q in questions if q), default=0)
    n_ctx = min(needed, model.config.max_positions)
    together = max(1, min(FEW_ROWS, len(examples), _CACHED_TOKENS // (n_ctx or 1)))
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        on_progress(done, 2 * len(examples))

    with ExitStack() as on_gpu:
        adapter = await Adapter.create(model, weights)
        on_gpu.callback(adapter.dispose)
        longest = max(len(example.input_ids) for example in examples)
        losses = await Losses.create(model, adapter, longest=longest)
        on_gpu.callback(losses.dispose)
        generator = None
        if n_ctx:
            generator = await Generator.create(
                model, chat, adapter, n_ctx=n_ctx, n_parallel=together, n_checkpoints=0
            )
            on_gpu.callback(generator.dispose)

        async def try_out(part: slice, strength: float) -> list[Outcome]:
            found = [Outcome(loss=x) for x in await losses.of(examples[part], strength=strength)]
            asked = [(index, q) for index, q in enumerate(questions[part]) if q]
            advance(len(found) - len(asked))
            if generator and asked:
                await generator.scale_adapter(strength)
                prompts = [q.prompt for _, q in asked]
                params = [CompletionParams(temperature=0, n_predict=q.most) for _, q in asked]
                async with aclosing(generator.generate_batch(prompts, params)) as events:
                    async for number, event in events:
                        if isinstance(event, CompletionResult):
                            index, question = asked[number]
                            found[index] = _judged(found[index], question, event, chat)
                            advance(1)
            return found

        for start in range(0, len(examples), together):
            part = slice(start, start + together)
            base, tuned = await try_out(part, 0.0), await try_out(part, settings.strength)
            for example, *outcomes in zip(examples[part], base, tuned, strict=True):
                yield _row(example, chat, *outcomes)


def check_examples(examples: Sequence[Example], config: ModelConfig) -> None:
    if not examples:
        raise TunetabError("There are no rows to evaluate.")
    for example in examples:
        if len(example.input_ids) - 1 > config.max_positions:
            raise TunetabError(
                f"The row on line {example.line:,} has {len(example.input_ids):,} tokens, and the "
                f"model takes {config.max_positions:,}."
            )


def _question(example: Example, chat: ChatFormat, settings: EvaluationSettings) -> _Question | None:
    exchange = example.exchange() if settings.answers else None
    if exchange is None:
        return None
    # From the text, since the length limit may have cut the example's own answer.
    length = len(chat.tokenizer.encode(exchange.reasoning + exchange.answer))
    most = settings.n_predict or 2 * length + 16
    return _Question(exchange.prompt_ids, exchange.answer, most)


def _judged(
    outcome: Outcome, question: _Question, result: CompletionResult, chat: ChatFormat
) -> Outcome:
    opened = opens_reasoning(chat.tokenizer.decode(question.prompt))
    reasoning, answer = split_reasoning(result.text, opened=opened)
    # A model that would have gone on has not given the expected answer.
    exact = result.stopped_eos and answer.strip() == question.expected.strip()
    return replace(
        outcome, answer=answer, reasoning=reasoning, exact=exact, cut=result.stopped_limit
    )


def _row(example: Example, chat: ChatFormat, base: Outcome, adapter: Outcome) -> Row:
    exchange = example.exchange()
    return Row(
        file=example.file,
        line=example.line,
        prompt=(
            exchange.messages[-1]["content"]
            if exchange
            else chat.tokenizer.decode(example.input_ids)
        ),
        expected=exchange.answer if exchange else None,
        tokens=count_supervised(example),
        base=base,
        adapter=adapter,
    )
