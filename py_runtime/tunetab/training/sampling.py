"""Answers a job's sample prompts, on the weights that training has loaded.

Its draws come from `sample.seed` alone, and it writes to no buffer of the trainer's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams
from tunetab.generation.generator import Generator
from tunetab.generation.prompts import Messages, first_turn, prompt_ids
from tunetab.generation.sampling.guidance import negative_ids
from tunetab.models.config import ModelConfig
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.text.chat import ChatFormat
from tunetab.training.events import SampleAnswer
from tunetab.training.run_data import RunData
from tunetab.training.sections import SampleSettings

# Each costs a cache, in memory that training could have used.
_MOST_SEQUENCES = 4
_PROMPT_TOKENS_IN_A_PASS = 128


class _Question(NamedTuple):
    prompt: str | Messages
    expected: str | None = None
    thinking: bool = False

    @property
    def shown(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else str(self.prompt[-1]["content"])


@dataclass(frozen=True, kw_only=True)
class SamplePlan:
    chat: ChatFormat
    questions: Sequence[_Question]
    params: Sequence[CompletionParams]
    n_ctx: int
    n_parallel: int


def plan_samples(
    settings: SampleSettings, data: RunData, chat: ChatFormat, config: ModelConfig
) -> SamplePlan | None:
    """Refuses a prompt that the model cannot take, before any training."""
    questions = _choose_questions(settings, data)
    if not questions:
        return None
    params = [
        CompletionParams(
            n_predict=settings.sample_steps,
            seed=settings.seed + (index if settings.walk_seed else 0),
            temperature=0.0 if settings.sampler == "greedy" else CompletionParams().temperature,
            guidance_scale=settings.guidance_scale,
            negative_prompt=settings.neg,
            enable_thinking=question.thinking,
        )
        for index, question in enumerate(questions)
    ]
    lengths = []
    for number, (question, each) in enumerate(zip(questions, params, strict=True), 1):
        try:
            ids = prompt_ids(
                question.prompt,
                chat,
                config,
                n_ctx=config.max_positions,
                thinking=question.thinking,
            )
            lengths.append(len(ids))
            if negative := negative_ids(question.prompt, ids, each, chat):
                lengths.append(len(prompt_ids(negative, chat, config, n_ctx=config.max_positions)))
        except TunetabError as error:
            raise TunetabError(f"Sample prompt {number} cannot be answered. {error}") from error
    return SamplePlan(
        chat=chat,
        questions=questions,
        params=params,
        n_ctx=min(max(lengths) + settings.sample_steps, config.max_positions),
        n_parallel=min(len(lengths), _MOST_SEQUENCES),
    )


def _choose_questions(settings: SampleSettings, data: RunData) -> list[_Question]:
    """Prompts take the form of the data: under its system prompt, or as raw text to continue."""
    is_chat = any(example.conversation for example in data.training)
    questions = [
        _Question(first_turn(text, system=data.system_prompt), thinking=data.thinking)
        if is_chat
        else _Question(text)
        for text in settings.prompts
    ]
    exchanges = filter(None, (example.exchange() for example in data.held_out))
    return questions + [
        _Question(exchange.messages, exchange.answer, bool(exchange.reasoning))
        for exchange in islice(exchanges, settings.held_out_prompts)
    ]


class Answerer:
    def __init__(self, plan: SamplePlan, generator: Generator) -> None:
        self._plan = plan
        self._generator = generator
        self._stopped = False

    @classmethod
    async def create(cls, model: Model, plan: SamplePlan) -> Self:
        generator = await Generator.create(
            model,
            plan.chat,
            n_ctx=plan.n_ctx,
            n_parallel=plan.n_parallel,
            n_batch=_PROMPT_TOKENS_IN_A_PASS,
            n_checkpoints=0,
        )
        return cls(plan, generator)

    async def answer(self, adapter: Adapter) -> list[SampleAnswer] | None:
        """None if `stop` cut it short."""
        questions, self._stopped = self._plan.questions, False
        await self._generator.use_adapter(adapter)
        if self._stopped:
            return None
        prompts = [question.prompt for question in questions]
        results = await self._generator.complete_batch(prompts, self._plan.params)
        if any(result.cancelled for result in results):
            return None
        return [
            SampleAnswer(
                prompt=question.shown,
                text=result.text,
                expected=question.expected,
                finished=not result.stopped_limit,
            )
            for question, result in zip(questions, results, strict=True)
        ]

    def stop(self) -> None:
        self._stopped = True
        self._generator.stop()

    def dispose(self) -> None:
        self._generator.dispose()
