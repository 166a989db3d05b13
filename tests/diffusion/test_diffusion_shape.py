"""The published DiffusionGemma's config, and its programs planned without a byte of GPU memory."""

import math
from types import SimpleNamespace

import pytest
import torch
import transformers

from tunetab.benchmark.random_weights import RandomWeights
from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import TunetabError
from tunetab.formats.quantization.settings import Quantization
from tunetab.generation.context import Context
from tunetab.generation.diffusion.denoiser import Denoiser
from tunetab.generation.options import ContextOptions
from tunetab.gpu.device import AdapterInfo, Limits
from tunetab.graph.memory import plan_memory
from tunetab.graph.trace import tracing
from tunetab.models.config import read_config
from tunetab.models.model import Model
from tunetab.models.weight_plan import plan_weights

REAL = SHAPES["diffusiongemma-26b-a4b"]


def test_the_shape_has_the_tensors_of_transformers_and_survives_its_rewriting():
    text = {key: x for key, x in REAL.items() if key not in ("model_type", "canvas_length")}
    config = transformers.DiffusionGemmaConfig(text_config=text)
    with torch.device("meta"):
        decoder = transformers.DiffusionGemmaDecoderModel(config)
    theirs = {f"model.{name}": x.numel() for name, x in decoder.state_dict().items()}

    shapes = read_config(REAL).weight_shapes()
    assert {name: math.prod(x) for name, x in shapes.items() if ".encoder." not in name} == theirs
    assert read_config(config.to_dict()) == read_config(REAL)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"attention_bias": True}, "attention_bias"),
        ({"global_head_dim": 1024}, "head_dim to 1024"),
        ({"top_k_experts": 129}, "top_k_experts"),
        ({"num_experts": None}, "num_experts"),
        ({"per_layer_config": {"5": {"intermediate_size": 8}}}, "intermediate_size"),
        ({"per_layer_config": {"30": {"head_dim": 8}}}, "per_layer_config"),
    ],
)
def test_what_would_change_the_arithmetic_is_refused_by_name(changes, named):
    with pytest.raises(TunetabError, match=named):
        read_config({"model_type": "diffusion_gemma", "text_config": REAL | changes})


@pytest.mark.parametrize(("binding", "dispatches"), [(128 << 20, 1530), (1 << 30, 1358)])
def test_it_plans_within_webgpus_limits_and_as_the_docs_say(binding, dispatches):
    """`plan_memory` raises for a binding or a grid that is too large."""
    limits = Limits(max_storage_buffer_binding_size=binding, max_buffer_size=2 * binding)
    adapter = AdapterInfo(name="a card", vendor="nvidia", software=False, limits=limits)
    types = plan_weights(read_config(REAL), Quantization(quantize="q4_k")).quantized
    model = Model(SimpleNamespace(adapter=adapter), RandomWeights("real", REAL, types).manifest)
    context = Context(model, ContextOptions())
    denoiser = Denoiser(context)

    with tracing(adapter) as trace:
        context.passes.trace_body(context.options.n_batch, None)
    prefill = plan_memory(trace)
    with tracing(adapter) as trace:
        denoiser.trace_step()
    step = plan_memory(trace, borrowing=[prefill.buffer_sizes[i] for i in prefill.scratch])

    working = context.passes.memory.size + denoiser.memory.size + prefill.size + step.size
    sizes = (model.memory.size, context.cache.memory.size, working)
    assert [round(size / 2**30, 2) for size in sizes] == [14.15, 0.97, 0.12]
    assert len(step.dispatches) == dispatches
    assert max(len(dispatch.tensors) for dispatch in step.dispatches) <= 8
