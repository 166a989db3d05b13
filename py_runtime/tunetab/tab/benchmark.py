"""The Benchmark view: what `tunetab bench` measures, on this tab's device."""

from collections.abc import Callable

from tunetab.benchmark.run import Report, Request, run_benchmark
from tunetab.errors import DeviceError
from tunetab.tab import commands, events
from tunetab.tab.areas import Area
from tunetab.tab.catalog import Catalog
from tunetab.tab.engine import Engine
from tunetab.tab.host import Host
from tunetab.tab.training import TRAINING_LOCK


class Benchmark:
    """`changed` is called when a benchmark ends."""

    def __init__(
        self,
        host: Host,
        catalog: Catalog,
        engine: Engine,
        area: Area,
        *,
        changed: Callable[[], None],
    ) -> None:
        self._host = host
        self._catalog = catalog
        self._engine = engine
        self._area = area
        self._changed = changed
        self._training = False
        self._result: tuple[Report, events.WeightFormat] | None = None
        self._shown: events.Benchmark | None = None

    @property
    def running(self) -> bool:
        return self._area.busy

    @property
    def can_run(self) -> bool:
        return self._obstacle() is None and not self.running

    def follow(self, *, training: bool) -> None:
        """`training` is whether any tab is."""
        self._training = training
        report, weight_format = self._result or (None, None)
        view = events.Benchmark(
            models=self._catalog.names,
            suggested=self._catalog.suggestion(real_gpu=self._engine.has_real_gpu),
            obstacle=self._obstacle(),
            can_run=self.can_run,
            report=report,
            format=weight_format,
        )
        if view != self._shown:
            self._shown = view
            self._host.emit(view)

    def _obstacle(self) -> str | None:
        if self._engine.adapter is None:
            return "A benchmark needs WebGPU. See the top of the page."
        return "A run is training. Stop it, or let it finish, first." if self._training else None

    async def start(self, command: commands.RunBenchmark) -> None:
        """Nothing else in this tab may be using the GPU."""
        self._result = None
        await self._area.start(lambda: self._measure(command), then=self._changed)

    async def _measure(self, command: commands.RunBenchmark) -> None:
        self._area.begin("Preparing the benchmark")
        try:
            async with self._host.lock(TRAINING_LOCK, wait=False):
                variant = (await self._catalog.variants(command.model)).choose(command.format)
                # The report counts every buffer on the device.
                self._engine.unload_model()
                device = await self._engine.open_device()
                request = Request(
                    name=command.model,
                    config=variant.config,
                    types=variant.weights.types,
                    task=command.task,
                    profile="timestamp-query" in device.adapter.features,
                )
                report = await run_benchmark(device, request, on_progress=self._show)
                self._result = report, variant.format
        except DeviceError:
            self._engine.close_device()
            raise

    def _show(self, label: str, done: int, total: int) -> None:
        self._area.begin(label)(done, total)
