"""Shows a run's events in the terminal, and appends them to the logs in its folder."""

import json
from contextlib import suppress

from tqdm import tqdm

from tunetab.gpu.device import describe_bytes
from tunetab.text.report import count_of
from tunetab.training.events import Finished, Sampled, Started, Stepped, Validated, Warned
from tunetab.training.run import TrainingRun
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.progress import Progress, tell

_PROMPT_SHOWN = 70


async def follow(run: TrainingRun, folder: RunFolder) -> Finished:
    with Progress("Training", unit="step") as progress:
        async for event in run.events():
            match event:
                case Started():
                    folder.write_logs(run.state)
                    tell(_describe_start(event, run))
                case Stepped():
                    left = tqdm.format_interval(event.seconds_left)
                    speed = f"{event.tokens_per_second:,.0f} tokens/s"
                    note = f"loss {event.loss:.4f}, {speed}, {left} left"
                    progress(event.step, run.total_steps, note)
                case Validated():
                    more = "".join(f", {name} {x:.4g}" for name, x in event.metrics.items())
                    _tell_above_bar(f"Validation loss at step {event.step}: {event.loss:.4f}{more}")
                case Sampled():
                    _tell_above_bar(_describe_samples(event))
                case Warned():
                    _tell_above_bar(f"Warning: {event.message}")
                case Finished():
                    finished = event
            if isinstance(event, Stepped | Validated | Sampled):
                # A full disk must not end the run. The logs are written whole again at its end.
                with suppress(OSError):
                    folder.append(event)
    return finished


def _tell_above_bar(message: str) -> None:
    with tqdm.external_write_mode():
        tell(message)


def _describe_start(started: Started, run: TrainingRun) -> str:
    besides = {"for replay": started.replay_examples, "held out": started.validation_examples}
    others = ", ".join(f"{count:,} {use}" for use, count in besides.items() if count)
    resumed = f", resuming after step {started.step:,}" if started.step else ""
    objective = run.trainer.objective.name
    return (
        f"Training on {count_of(started.training_examples, 'example')}"
        f"{f' (besides {others})' if others else ''} for {count_of(started.total_steps, 'step')}"
        f"{'' if objective == 'sft' else f' with the objective {objective}'}"
        f"{resumed}, in {describe_bytes(run.trainer.plan.total_bytes)} of GPU memory."
    )


def _describe_samples(sampled: Sampled) -> str:
    """Quoted as JSON, so that no text can steer the terminal."""
    lines = [f"Samples at step {sampled.step}:"]
    for answer in sampled.answers:
        prompt = answer.prompt[:_PROMPT_SHOWN] + "…" * (len(answer.prompt) > _PROMPT_SHOWN)
        texts = (json.dumps(text, ensure_ascii=False) for text in (prompt, answer.text))
        lines.append(f"  {' -> '.join(texts)}{'' if answer.finished else ' (cut)'}")
    return "\n".join(lines)
