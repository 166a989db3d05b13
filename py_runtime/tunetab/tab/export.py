"""The Export view: a checkpoint as a zip for other programs, checked before it is saved."""

import zipfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

from tunetab.errors import DeviceError
from tunetab.export.card import usage
from tunetab.export.check import Check, check_export
from tunetab.export.comparison import Live
from tunetab.export.contents import Contents, estimate_size, plan_export
from tunetab.export.output import ZipOutput, total_size, write_files
from tunetab.export.provenance import describe_training, prompting_of, question_of
from tunetab.export.request import TYPES, Export, describe_weights
from tunetab.formats.manifest import Manifest
from tunetab.formats.quantization.settings import AS_STORED
from tunetab.progress import OnProgress
from tunetab.tab.export_messages import Exported, ExportForm, Offer, StartExport
from tunetab.tab.host import Host, LockHeldError
from tunetab.tab.model_cache import CachedSource
from tunetab.tab.run_store import StoredRun
from tunetab.tab.saving import file_stem, save_file
from tunetab.tab.subjects import explain_mismatch
from tunetab.tab.view import View
from tunetab.training.state import find_state

_ENDINGS = {"peft": "adapter", "merged": "merged", "gguf": "gguf", "gguf-lora": "gguf-adapter"}


@dataclass(frozen=True)
class _BytesSource:
    """A model's source whose shards come into Python's heap, one at a time."""

    source: CachedSource
    host: Host

    @property
    def manifest(self) -> Manifest:
        return self.source.manifest

    async def read_file(self, name: str) -> bytes:
        return await self.source.read_file(name)

    async def read_shard(self, index: int) -> bytes:
        return self.host.to_bytes(await self.source.read_shard(index))


class ExportView(View):
    name = "export"
    commands = StartExport

    _params: Mapping[str, str] = {}
    _offer: Offer | None = None
    _result: Exported | None = None

    async def enter(self, params: Mapping[str, str]) -> None:
        self._params = params
        if not self.area.busy:
            self.area.clear()

    async def update(self) -> None:
        if not self.visible:
            return
        stored, step = self.shell.runs.locate(self._params)
        if stored is None:
            self._offer = None
        elif self._offer is None or self._offer.run != stored.id:
            self._offer = await self._describe(stored)
        result = self._result
        current = stored and result and result.run == stored.id
        self.shell.show(
            ExportForm(
                offer=self._offer,
                step=step,
                mismatch=explain_mismatch(self._params, self.shell),
                busy=self.area.busy,
                result=result if current else None,
            )
        )

    async def _describe(self, stored: StoredRun) -> Offer:
        manifest, process = await stored.manifest(), await stored.process()
        variant = self.shell.catalog.variant(manifest.name, AS_STORED)
        trained = {name: entry.dtype for name, entry in manifest.tensors.items()}
        weights = describe_weights(manifest)
        # Until its model has been looked up, a quantised run may have come from other weights.
        converted = variant.weights.types != trained if variant else "quantised" in weights
        return Offer(
            run=stored.id,
            model=manifest.name,
            weights=weights,
            has_original=converted and not self.shell.catalog.fixed,
            system_prompt=stored.record.system_prompt,
            types={kind: list(types) for kind, types in TYPES.items()},
            adapter_type=process.save.dtype,
            sizes={dtype: estimate_size(manifest, dtype) for dtype in TYPES["gguf"]},
        )

    async def handle(self, command: StartExport, attachment: bytes) -> None:
        stored, step = self.shell.runs.locate(self._params)
        if stored is not None and not self.area.busy:
            self._result = None
            work = partial(self._export, stored, step, command)
            await self.area.start(work, then=self.shell.changed)

    async def _export(self, stored: StoredRun, step: int, command: StartExport) -> None:
        shell, area = self.shell, self.area
        area.begin("Reading the checkpoint")
        checkpoint, process = await stored.checkpoint(area, step), await stored.process()
        state = find_state(checkpoint)
        base = trained = await stored.manifest()
        if command.original_base:
            base = await shell.catalog.manifest(trained.name, area, AS_STORED)
        stem = file_stem(stored.record.name)
        folder = f"{stem}-{_ENDINGS[command.format]}"
        prompting = prompting_of(state).under(stored.record.system_prompt)

        async def from_source(source: CachedSource) -> None:
            export = Export(
                format=command.format,
                base=_BytesSource(source, shell.host),
                adapter=checkpoint.result,
                dtype=command.dtype or (process.save.dtype if command.format == "peft" else None),
                name={"gguf": f"{stem}.gguf", "gguf-lora": f"{stem}-lora.gguf"}.get(
                    command.format, folder
                ),
                prompting=prompting.under(command.system_prompt),
                trained_on=trained if state else None,
                training=describe_training(state, checkpoint.step, process) if state else None,
            )
            area.begin("Preparing the files")
            contents = await plan_export(export)
            question = next(iter(stored.record.try_prompts), question_of(state))
            write = partial(
                self._write, export, contents, folder, trained if command.run else None, question
            )
            size = total_size(contents.files)
            check = await save_file(shell.host, f"{folder}.zip", write, size=size)
            paths = {usual: f"{folder}/{name}" for usual, name in contents.names.items()}
            at = paths.get(export.name, folder)
            self._result = Exported(
                run=stored.id,
                step=step,
                file=f"{folder}.zip",
                size=size,
                names=list(contents.files),
                base_note=export.base_note,
                warnings=[*contents.warnings, *filter(None, [check.warning])],
                check=check,
                usage=usage(export, paths, at=at, base=base.name),
            )

        await shell.engine.read(base, area, from_source)

    async def _write(
        self,
        export: Export,
        contents: Contents,
        folder: str,
        live: Manifest | None,
        question: str,
        file: IO[bytes],
    ) -> Check:
        def begin(stage: str, in_bytes: bool) -> OnProgress:
            return self.area.begin(stage, in_bytes=in_bytes)

        with zipfile.ZipFile(file, "w") as archive:
            output = ZipOutput(archive, folder)
            stage = "Merging and writing" if export.merges else "Writing"
            await write_files(contents.files, output, on_progress=begin(stage, True))
            opener = partial(self._open_live, live) if live else None
            return await check_export(
                export, contents, output, opener, question=question, begin=begin
            )

    @asynccontextmanager
    async def _open_live(self, manifest: Manifest) -> AsyncIterator[Live]:
        gpu, engine = self.shell.gpu, self.shell.engine
        if gpu.obstacle:
            raise DeviceError(gpu.obstacle)
        try:
            async with gpu.hold("An export is being checked. Cancel it, or let it finish."):
                yield Live(await engine.model(manifest, self.area), engine.unload_model)
        except LockHeldError as error:
            raise DeviceError(str(error)) from error
