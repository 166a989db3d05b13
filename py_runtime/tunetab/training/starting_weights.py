"""The adapter that a run begins with: a new one, a given one or a checkpoint's."""

from dataclasses import replace

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights, layer_and_module
from tunetab.models.config import ModelConfig
from tunetab.models.lora import check_lora, initial_lora
from tunetab.training.job import Process
from tunetab.training.resume import cannot_resume
from tunetab.training.sections import DEFAULT_ALPHA, DEFAULT_RANK, NetworkSettings


def starting_weights(
    config: ModelConfig, process: Process, initial: LoraWeights | None
) -> LoraWeights:
    network = process.network
    if initial is not None:
        if conflict := _network_conflict(network, initial):
            raise TunetabError(
                f"{conflict}. A run keeps the rank, alpha and targets of the adapter that it "
                "starts from, so leave that setting out."
            )
        check_lora(config, initial)
        return _in_model_order(config, initial)
    if network.pretrained_lora_path is not None:
        raise TunetabError("network.pretrained_lora_path is set, but that adapter was not given.")
    return initial_lora(
        config,
        rank=DEFAULT_RANK if network.linear is None else network.linear,
        alpha=DEFAULT_ALPHA if network.linear_alpha is None else network.linear_alpha,
        modules=network.modules,
        layers=network.layers,
        rslora=bool(network.use_rslora),
        seed=process.train.seed,
    )


def resumed_weights(
    config: ModelConfig, network: NetworkSettings, saved: LoraWeights
) -> LoraWeights:
    if conflict := _network_conflict(network, saved):
        raise cannot_resume(conflict)
    try:
        check_lora(config, saved)
    except TunetabError as error:
        raise cannot_resume("the model is not the one that it started on") from error
    return _in_model_order(config, saved)


def _in_model_order(config: ModelConfig, weights: LoraWeights) -> LoraWeights:
    """The order decides how the gradient's norm is rounded, so an exact resume needs one order."""
    paths = [path for path in config.linear_shapes() if path in weights.pairs]
    return replace(weights, pairs={path: weights.pairs[path] for path in paths})


def _network_conflict(network: NetworkSettings, weights: LoraWeights) -> str | None:
    layers, modules = zip(*map(layer_and_module, weights.pairs), strict=True)
    asked_and_found = {
        "linear": (network.linear, weights.rank),
        "linear_alpha": (network.linear_alpha, weights.alpha),
        "use_rslora": (network.use_rslora, weights.rslora),
        "layers": (network.layers and sorted(set(network.layers)), sorted(set(layers))),
        "modules": (network.modules and sorted(set(network.modules)), sorted(set(modules))),
    }
    for key, (asked, found) in asked_and_found.items():
        if asked is not None and asked != found:
            return f"network.{key} is {asked}, but the adapter has {found}"
    return None
