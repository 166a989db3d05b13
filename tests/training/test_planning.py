"""Plans of the full Qwen3.5-0.8B shape, which take no GPU: nothing is allocated."""

import re
from types import SimpleNamespace

import pytest

from tunetab.benchmark.random_weights import RandomWeights
from tunetab.benchmark.shapes import SHAPES
from tunetab.formats.quantization.settings import Quantization
from tunetab.gpu.device import AdapterInfo, Limits
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab.models.model import Model
from tunetab.models.weight_plan import plan_weights
from tunetab.training.objectives.builtin import Distillation
from tunetab.training.objectives.teacher import Teacher
from tunetab.training.planning import Planner

GIB = 1 << 30
SHAPE = SHAPES["qwen3.5-0.8b"]


def _planner(quantize, limits=None):
    config = read_config(SHAPE)
    types = plan_weights(config, Quantization(quantize=quantize)).quantized
    info = AdapterInfo(name="a GPU", vendor="nvidia", software=False, limits=limits or Limits())
    model = Model(SimpleNamespace(adapter=info), RandomWeights("qwen", SHAPE, types).manifest)
    return Planner(model, initial_lora(config, rank=16, alpha=32))


@pytest.mark.parametrize(("quantize", "gib"), [("q4_k", 1.0), ("q8_0", 1.5), (False, 2.0)])
def test_it_fits_its_budget_within_the_default_limits(quantize, gib):
    plans = _planner(quantize).fitting_plans(
        max_length=512, max_batch_tokens=2048, recompute=None, memory_limit=int(gib * GIB)
    )
    plan = next(plans)
    assert plan.rows >= 1024
    assert plan.total_bytes <= gib * GIB
    assert 0 < plan.recomputed_blocks < 24
    assert max(plan.memory.buffer_sizes) <= 128 << 20
    for dispatch in plan.memory.dispatches:
        assert max(tensor.size for tensor in dispatch.tensors) <= 128 << 20
        assert len(dispatch.tensors) <= 8
        assert not re.search(r"^enable |subgroup", dispatch.kernel.source, re.MULTILINE)


def test_memory_is_linear_in_the_length_of_a_row():
    planner = _planner("q4_k", Limits(max_storage_buffer_binding_size=GIB, max_buffer_size=GIB))
    short, long = (planner.plan(rows, recomputed_blocks=24).memory.size for rows in (2048, 8192))
    assert 3.5 * short <= long <= 4 * short


def test_distillation_never_holds_the_logits_of_a_batch():
    sft = _planner("q4_k")
    teacher = RandomWeights("teacher", SHAPE, {})
    weights = initial_lora(read_config(SHAPE), rank=16, alpha=32)
    planner = Planner(sft.decoder.model, weights, Distillation(teacher=Teacher(teacher)))
    plain, taught = (x.plan(2048, recomputed_blocks=24) for x in (sft, planner))
    # Those of one model would take 1.9 GiB.
    assert taught.memory.size <= plain.memory.size + (128 << 20)
    assert taught.total_bytes > plain.total_bytes + planner.teacher.memory.size > 2 * GIB
    assert max(len(dispatch.tensors) for dispatch in taught.memory.dispatches) <= 8
