"""`tunetab bench`: training or generation speed, natively or in a browser."""

import argparse
import asyncio
import shlex
from collections.abc import Iterator
from typing import get_args

import msgspec

from tunetab.benchmark.diffusion import DiffusionSpeed
from tunetab.benchmark.generation import GenerationSpeed
from tunetab.benchmark.profile import KernelTime
from tunetab.benchmark.run import Report, Request, Task, read_workload, run_benchmark
from tunetab.benchmark.shapes import SHAPES
from tunetab.benchmark.training import TrainingSpeed
from tunetab.formats.manifest import ModelSource
from tunetab.formats.quantization.settings import Quantization
from tunetab.gpu.device import describe_bytes
from tunetab.models.config import read_config
from tunetab.models.weight_plan import plan_weights
from tunetab_server.commands._models import (
    native_device,
    open_with_weights,
    open_without_weights,
    require_room_for,
)
from tunetab_server.commands._options import (
    MODEL_HELP,
    add_quantize_options,
    add_set_option,
    read_assignments,
    read_quantize_options,
)
from tunetab_server.progress import tell
from tunetab_server.remote_tab import RemoteTab

HELP = "measure training or generation speed on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task",
        choices=get_args(Task),
        help="what to time (default: train, if the model can be trained)",
    )
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--model", metavar="M", help=MODEL_HELP)
    subject.add_argument(
        "--shape",
        type=str.lower,
        choices=SHAPES,
        default="smollm2-135m",
        help="a published model's dimensions, with random weights (default: %(default)s)",
    )
    add_quantize_options(parser)
    add_set_option(parser, example="length=2048")
    parser.add_argument(
        "--browser",
        metavar="COMMAND",
        help="run in the browser that this command starts, on random weights of the model's types",
    )
    parser.add_argument(
        "--baseline", action="store_true", help="keep to WebGPU's default limits and features"
    )
    parser.add_argument("--profile", action="store_true", help="time each kernel too")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")


def run(args: argparse.Namespace) -> None:
    settings = read_assignments(args.assignments)
    quantization = read_quantize_options(args)
    published = SHAPES[args.shape]
    if args.model:
        published = open_without_weights(args.model).manifest.config
    config = read_config(published)
    request = Request(
        name=args.shape,
        config=published,
        task=args.task or ("generate" if config.canvas_length else "train"),
        settings=settings,
        profile=args.profile,
    )
    read_workload(request, software=False)  # refuses a bad setting before any long wait
    source = None
    if args.model:
        if not args.browser:
            asyncio.run(_require_room(args.model, quantization))
        source = open_with_weights(args.model, quantization)
        manifest = source.manifest
        types = {name: entry.dtype for name, entry in manifest.tensors.items()}
        request = msgspec.structs.replace(request, name=manifest.name, types=types)
    else:
        plan = plan_weights(config, quantization)
        request = msgspec.structs.replace(request, types=plan.quantized)

    tell(f"Measuring {request.name}...")
    if args.browser:
        with RemoteTab(shlex.split(args.browser), baseline=args.baseline) as tab:
            reply = tab.call("tunetab.benchmark.run:answer_request", msgspec.json.encode(request))
        report = msgspec.json.decode(reply, type=Report)
    else:
        report = asyncio.run(_run_natively(request, source, baseline=args.baseline))
    print(msgspec.json.encode(report).decode() if args.json else _describe(report))


async def _require_room(name_or_path: str, quantization: Quantization) -> None:
    async with native_device() as device:
        await require_room_for(device, name_or_path, quantization)


async def _run_natively(request: Request, source: ModelSource | None, *, baseline: bool) -> Report:
    async with native_device(baseline=baseline) as device:
        return await run_benchmark(device, request, source)


def _describe(report: Report) -> str:
    weights = "random weights" if report.random_weights else "weights"
    size = describe_bytes(report.weight_bytes)
    lines = [f"{report.model}, {size} of {weights}, on {report.adapter.name}"]
    if report.training:
        lines += _describe_training(report.training, load_seconds=report.load_seconds)
    if report.generation:
        lines += _describe_generation(report.generation)
    if report.diffusion:
        lines += _describe_diffusion(report.diffusion)
    return "\n".join(lines)


def _describe_training(training: TrainingSpeed, *, load_seconds: float) -> Iterator[str]:
    workload = training.workload
    lengths = " to ".join(str(n) for n in (workload.min_length, workload.length) if n)
    yield (
        f"Training, rank {workload.rank}, {workload.batch_size} x {lengths} tokens an "
        f"update: {training.tokens_per_second:,.0f} tokens/s "
        f"in {describe_bytes(training.gpu_bytes)}"
    )
    yield (
        f"Micro-batches of {training.micro_batch_rows} rows"
        f", {training.recomputed_blocks} blocks recomputed; "
        f"{load_seconds:.1f} s to load, {training.setup_seconds:.1f} s to trace and compile, "
        f"{training.checkpoint_seconds:.2f} s for a checkpoint"
    )
    yield from _describe_kernels(training.kernels)


def _describe_generation(generation: GenerationSpeed) -> Iterator[str]:
    workload = generation.workload
    yield (
        f"Generation, {workload.parallel} x {workload.prompt_length} prompt tokens and "
        f"{workload.decode_length} after them, {workload.cache_type} cache, in "
        f"{describe_bytes(generation.gpu_bytes)}; mean and deviation of {workload.repeats}"
    )
    yield f"  {'':<9}{'prefill tokens/s':>22}{'first token, ms':>22}{'decode tokens/s':>22}"
    for variant, speeds in generation.variants.items():
        spreads = (
            speeds.prefill_tokens_per_second,
            speeds.first_token_ms,
            speeds.decode_tokens_per_second,
        )
        cells = (f"{spread.mean:,.1f} +- {spread.deviation:,.1f}" for spread in spreads)
        yield f"  {variant:<9}" + "".join(f"{cell:>22}" for cell in cells)
    for name, kernels in generation.kernels.items():
        count, seconds = sum(k.dispatches for k in kernels), sum(k.seconds for k in kernels)
        yield f"One {name}: {count} dispatches, {seconds * 1e3:.2f} ms"
        yield from _describe_kernels(kernels)


def _describe_diffusion(diffusion: DiffusionSpeed) -> Iterator[str]:
    workload, step, prefill = (
        diffusion.workload,
        diffusion.step_ms,
        diffusion.prefill_tokens_per_second,
    )
    yield (
        f"Block diffusion, {workload.steps} steps over a canvas of {diffusion.canvas_length} after "
        f"{workload.prompt_length} prompt tokens, {workload.cache_type} cache, in "
        f"{describe_bytes(diffusion.gpu_bytes)}; mean and deviation of {workload.repeats}"
    )
    yield f"  a canvas step: {step.mean:,.1f} +- {step.deviation:,.1f} ms"
    yield f"  prefill: {prefill.mean:,.1f} +- {prefill.deviation:,.1f} tokens/s"
    yield from _describe_kernels(diffusion.kernels)


def _describe_kernels(kernels: list[KernelTime]) -> Iterator[str]:
    total = sum(kernel.seconds for kernel in kernels) or 1
    for kernel in kernels:
        rate = kernel.operations / kernel.seconds / 1e12 if kernel.seconds else 0
        yield (
            f"  {kernel.kernel:<28}{kernel.dispatches:>6} x {kernel.seconds * 1e3:>9.2f} ms"
            f"{kernel.seconds / total:>7.1%}" + (f"{rate:>9.3f} TFLOP/s" if rate else "")
        )
