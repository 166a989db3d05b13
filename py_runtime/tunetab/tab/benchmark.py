"""The Benchmark view: what `tunetab bench` measures, on this tab's device."""

from tunetab.benchmark.run import Report, Request, Task, run_benchmark
from tunetab.tab.commands import Command
from tunetab.tab.events import Event, WeightFormat
from tunetab.tab.view import View


class RunBenchmark(Command):
    model: str
    task: Task
    format: WeightFormat | None = None  # None: the model's default


class Benchmark(Event, kw_only=True):
    models: list[str]
    suggested: str
    obstacle: str | None
    can_run: bool
    report: Report | None  # as `tunetab bench --json` prints it
    format: WeightFormat | None  # of the report's weights


class BenchmarkView(View):
    name = "benchmark"
    commands = RunBenchmark

    _result: tuple[Report, WeightFormat] | None = None

    async def update(self) -> None:
        shell = self.shell
        report, weight_format = self._result or (None, None)
        shell.show(
            Benchmark(
                models=shell.catalog.names,
                suggested=shell.catalog.suggestion(real_gpu=shell.engine.has_real_gpu),
                obstacle=None if self.area.busy else shell.gpu.obstacle,
                can_run=shell.gpu.obstacle is None,
                report=report,
                format=weight_format,
            )
        )

    async def handle(self, command: RunBenchmark, attachment: bytes) -> None:
        if self.shell.gpu.obstacle is None:
            self._result = None
            await self.area.start(lambda: self._measure(command))

    async def _measure(self, command: RunBenchmark) -> None:
        shell = self.shell
        self.area.begin("Preparing the benchmark")
        async with shell.gpu.hold("A benchmark is running. Cancel it, or let it finish."):
            variant = (await shell.catalog.variants(command.model)).choose(command.format)
            # The report counts every buffer on the device.
            shell.engine.unload_model()
            device = await shell.engine.open_device()
            request = Request(
                name=command.model,
                config=variant.config,
                types=variant.weights.types,
                task=command.task,
                profile="timestamp-query" in device.adapter.features,
            )
            report = await run_benchmark(device, request, on_progress=self.area.show)
            self._result = report, variant.format
