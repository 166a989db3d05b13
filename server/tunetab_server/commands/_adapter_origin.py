"""The run that an adapter on the disk came from, if it still lies in that run's folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights
from tunetab.formats.quantization.settings import Quantization
from tunetab.training.job import Process
from tunetab.training.state import RunState, read_state
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.paths import expand_home

_BF16_STEP, _F16_TINIEST = 2.0**-8, 2.0**-24  # how far save.dtype may have moved a weight


@dataclass(frozen=True, kw_only=True)
class AdapterOrigin:
    base_model: str
    base_fingerprint: str
    state: RunState
    step: int | None  # None if no checkpoint that is left holds this very adapter
    process: Process | None


async def find_origin(path: Path, adapter: LoraWeights) -> AdapterOrigin | None:
    """`path` is as `read_adapter` takes it: a run's adapter folder, or a checkpoint."""
    path = expand_home(path).resolve()
    if path.name in (CONFIG_FILE, WEIGHTS_FILE):
        path = path.parent
    if path.is_file():
        folder, files = RunFolder(path.parent.parent), [path]
        in_run = path.parent == folder.checkpoints.path
    else:
        folder = RunFolder(path.parent)
        in_run = path == folder.adapter
        steps = await folder.checkpoints.steps() if in_run else []
        files = [folder.checkpoints.file(step) for step in sorted(steps, reverse=True)]
    process = folder.read_job().process if in_run and folder.job.is_file() else None

    newest = None
    for file in files:
        with suppress(TunetabError):  # a damaged checkpoint does not hold up a whole adapter
            checkpoint = Checkpoint.from_bytes(file.read_bytes())
            same = _is_same(adapter, checkpoint.result)
            origin = AdapterOrigin(
                base_model=checkpoint.base_model,
                base_fingerprint=checkpoint.base_fingerprint,
                state=read_state(checkpoint),
                step=checkpoint.step if same else None,
                process=process,
            )
            if same:
                return origin
            newest = newest or origin
    return newest


def quantization_for(
    model: ModelSource, asked: Quantization, origin: AdapterOrigin | None
) -> Quantization:
    """The run's, unless the user chose one: an adapter has learnt beside that rounding."""
    if asked.is_default and origin and origin.process and origin.base_model == model.manifest.name:
        return origin.process.model
    return asked


def _is_same(adapter: LoraWeights, trained: LoraWeights) -> bool:
    return adapter.pairs.keys() == trained.pairs.keys() and all(
        saved.shape == exact.shape and np.allclose(saved, exact, _BF16_STEP, _F16_TINIEST)
        for path, pair in adapter.pairs.items()
        for saved, exact in zip(pair, trained.pairs[path], strict=True)
    )
