"""Adapters in llama.cpp's format, read for a given model."""

from tunetab.formats.gguf_layout import MODEL_TYPES, GgufLayout
from tunetab.formats.gguf_lora import read_gguf_lora
from tunetab.formats.peft import LoraWeights
from tunetab.models.architecture import Attention, ModelConfig


def gguf_layout(config: ModelConfig) -> GgufLayout:
    architectures = {model_type: name for name, model_type in MODEL_TYPES.items()}
    sizes = (mixer.head_size for mixer in config.mixers if isinstance(mixer, Attention))
    delta_net = config.delta_net
    return GgufLayout(
        architecture=architectures[config.model_type],
        head_size=next(sizes, 0),
        key_heads=delta_net.key_heads if delta_net else 1,
        value_heads=delta_net.value_heads if delta_net else 1,
        value_size=delta_net.value_size if delta_net else 1,
    )


def read_gguf_adapter(data: bytes, config: ModelConfig, *, name: str = "The file") -> LoraWeights:
    return read_gguf_lora(data, gguf_layout(config), config.linear_shapes(), name=name)
