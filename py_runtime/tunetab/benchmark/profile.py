"""Where a program's time goes, by kernel."""

from collections.abc import Callable

import msgspec

from tunetab.errors import TunetabError
from tunetab.graph.program import Inputs, Program, Variables

# What a benchmark is doing, how much of that is done, and the total (0 if unknown).
OnProgress = Callable[[str, int, int], object]


class KernelTime(msgspec.Struct, frozen=True):
    kernel: str
    dispatches: int
    seconds: float
    operations: float  # floating-point, at full capacity; 0 where memory is the limit


async def profile_kernels(
    program: Program, inputs: Inputs, variables: Variables
) -> list[KernelTime]:
    """Slowest first. Each dispatch is timed in a pass of its own, which adds a little to it."""
    adapter = program.device.adapter
    if "timestamp-query" not in adapter.features:
        raise TunetabError(f"A profile needs timestamp queries, and {adapter.name} has none here.")
    totals: dict[str, KernelTime] = {}
    timed = await program.profile(inputs, variables)
    for dispatch, seconds in zip(program.plan.dispatches, timed.tolist(), strict=True):
        name = dispatch.kernel.name
        before = totals.get(name, KernelTime(name, 0, 0, 0))
        totals[name] = KernelTime(
            name, before.dispatches + 1, before.seconds + seconds, before.operations + dispatch.work
        )
    return sorted(totals.values(), key=lambda total: -total.seconds)
