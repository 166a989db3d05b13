"""Moves the adapter, its average and the optimiser's moments between the GPU and a checkpoint."""

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.models.lora import check_lora
from tunetab.training.planning import Planner


async def read_checkpoint(planner: Planner, *, step: int) -> Checkpoint:
    model, adapter, average = planner.model, planner.adapter, planner.average
    return Checkpoint(
        base_model=model.name,
        base_fingerprint=model.fingerprint,
        base_nested=model.nested,
        step=step,
        adapter=await adapter.read(),
        first_moments=await adapter.read_banks(planner.state.first_moments),
        second_moments=await adapter.read_banks(planner.state.second_moments),
        average=(await average.read()).pairs if average else None,
    )


def write_checkpoint(planner: Planner, checkpoint: Checkpoint) -> None:
    _require_match(planner, checkpoint)
    planner.adapter.write(checkpoint.adapter.pairs)
    if planner.average:
        planner.average.write(checkpoint.result.pairs)
    planner.adapter.write_banks(planner.state.first_moments, checkpoint.first_moments)
    planner.adapter.write_banks(planner.state.second_moments, checkpoint.second_moments)


def _require_match(planner: Planner, checkpoint: Checkpoint) -> None:
    model, adapter, saved = planner.model, planner.adapter, checkpoint.adapter
    if checkpoint.base_fingerprint != model.fingerprint:
        raise TunetabError(
            f"The checkpoint was trained on {checkpoint.base_model}, whose weights are not "
            f"those of the loaded {model.name}."
        )
    for path in sorted(saved.pairs.keys() ^ adapter.paths):
        owner = "the checkpoint" if path in saved.pairs else "this trainer"
        raise TunetabError(f"The checkpoint has other targets: only {owner} trains {path}.")
    for name in ("rank", "alpha", "rslora"):
        if getattr(saved, name) != getattr(adapter, name):
            raise TunetabError(
                f"The checkpoint has {name} {getattr(saved, name)}, and this trainer has "
                f"{getattr(adapter, name)}."
            )
    check_lora(model.config, saved)
