"""`tunetab bench`: training speed and memory, natively or in a browser."""

import argparse
import asyncio
import shlex

import msgspec

from tunetab.benchmark.run import Report, Request, run_benchmark
from tunetab.benchmark.shapes import SHAPES
from tunetab.benchmark.training import Workload
from tunetab.formats.manifest import ModelSource
from tunetab.formats.settings import with_settings
from tunetab.gpu.device import describe_bytes
from tunetab.models.config import read_config
from tunetab.models.weight_plan import plan_weights
from tunetab_server.commands import _inputs as inputs
from tunetab_server.remote_tab import RemoteTab

HELP = "measure training speed and memory on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--model", metavar="M", help=inputs.MODEL_HELP)
    subject.add_argument(
        "--shape",
        type=str.lower,
        choices=SHAPES,
        default="smollm2-135m",
        help="a published model's dimensions, with random weights (default: %(default)s)",
    )
    inputs.add_quantize_options(parser)
    inputs.add_set_option(parser, example="length=2048")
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
    settings = inputs.read_assignments(args.assignments)
    with_settings(Workload(), settings)  # refuses a bad setting before any long wait
    request = Request(
        name=args.shape, config=SHAPES[args.shape], settings=settings, profile=args.profile
    )
    quantization = inputs.read_quantize_options(args)
    source = None
    if args.model:
        source = inputs.open_with_weights(args.model, quantization)
        manifest = source.manifest
        types = {name: entry.dtype for name, entry in manifest.tensors.items()}
        request = msgspec.structs.replace(
            request, name=manifest.name, config=manifest.config, types=types
        )
    else:
        plan = plan_weights(read_config(request.config), quantization)
        request = msgspec.structs.replace(request, types=plan.quantized)

    inputs.tell(f"Measuring {request.name}...")
    if args.browser:
        with RemoteTab(shlex.split(args.browser), baseline=args.baseline) as tab:
            reply = tab.call("tunetab.benchmark.run:answer_request", msgspec.json.encode(request))
        report = msgspec.json.decode(reply, type=Report)
    else:
        report = asyncio.run(_run_natively(request, source, baseline=args.baseline))
    print(msgspec.json.encode(report).decode() if args.json else _describe(report))


async def _run_natively(request: Request, source: ModelSource | None, *, baseline: bool) -> Report:
    from tunetab.gpu.native import open_native_device

    device = await open_native_device(baseline=baseline)
    try:
        return await run_benchmark(device, request, source)
    finally:
        device.close()


def _describe(report: Report) -> str:
    training, workload = report.training, report.training.workload
    weights = "random weights" if report.random_weights else "weights"
    lines = [
        f"{report.model}, {describe_bytes(report.weight_bytes)} of {weights}, "
        f"on {report.adapter.name}",
        f"Training, rank {workload.rank}, {workload.batch_size} x {workload.length} tokens an "
        f"update: {training.tokens_per_second:,.0f} tokens/s in {describe_bytes(training.gpu_bytes)}",
        f"Micro-batches of {training.micro_batch_rows} rows"
        f"{', with recomputation' if training.recomputed else ''}; "
        f"{report.load_seconds:.1f} s to load, {training.setup_seconds:.1f} s to trace and compile",
    ]
    total = sum(kernel.seconds for kernel in training.kernels) or 1
    for kernel in training.kernels:
        rate = kernel.operations / kernel.seconds / 1e12 if kernel.seconds else 0
        lines.append(
            f"  {kernel.kernel:<28}{kernel.dispatches:>6} x {kernel.seconds * 1e3:>9.2f} ms"
            f"{kernel.seconds / total:>7.1%}" + (f"{rate:>9.3f} TFLOP/s" if rate else "")
        )
    return "\n".join(lines)
