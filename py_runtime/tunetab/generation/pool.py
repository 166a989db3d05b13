"""Generators that share weights: a model is on the GPU once, for as long as any of them uses it."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass

from tunetab.errors import TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import LoraWeights
from tunetab.generation.context import check_scale
from tunetab.generation.generator import Generator
from tunetab.generation.options import check_options
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.gpu.device import Device
from tunetab.models.config import read_config
from tunetab.models.lora import check_lora
from tunetab.models.model import Model, load_model
from tunetab.progress import OnProgress
from tunetab.text.chat import ChatFormat


@dataclass
class _Shared:
    model: Model
    chat: ChatFormat
    lexicon: Lexicon
    users: int = 0


class GeneratorPool:
    def __init__(self, device: Device | None = None, *, limit: int | None = None) -> None:
        """With no device it opens only vocabularies."""
        self.device = device
        self.limit = limit
        self.generators: list[Generator] = []
        self._models: dict[object, _Shared] = {}
        self._opening = asyncio.Lock()

    @property
    def limit(self) -> int | None:
        """The most that may be open at once. Lowering it closes none."""
        return self._limit

    @limit.setter
    def limit(self, limit: int | None) -> None:
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise TunetabError(f"The limit must be a number of contexts or None, not {limit!r}.")
        self._limit = limit

    async def open(
        self,
        source: ModelSource,
        *,
        adapter: LoraWeights | None = None,
        adapter_scale: float = 1.0,
        vocab_only: bool = False,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Generator:
        """`options` are those of `ContextOptions`; `on_progress` is that of `load_model`."""
        config = read_config(source.manifest.config)
        check_options(options, config)
        check_scale(adapter_scale)
        if vocab_only and (options or adapter):
            unused = next(iter(options), "an adapter")
            raise TunetabError(f"With vocab_only the model never runs, so {unused} has no use.")
        if adapter is not None:
            check_lora(config, adapter)
        async with self._opening:
            if self._limit is not None and len(self.generators) >= self._limit:
                raise TunetabError(
                    f"The limit of {self._limit} open contexts is reached. Release one first."
                )
            if vocab_only:
                generator = Generator(await ChatFormat.load(source), config, None)
            else:
                with ExitStack() as on_failure:
                    shared = await self._use_model(source, on_progress, on_failure)
                    generator = await Generator.create(
                        shared.model, shared.chat, adapter, adapter_scale=adapter_scale, **options
                    )
                    generator.lexicon = shared.lexicon
                    generator.cleanup.push(on_failure.pop_all())
            self.generators.append(generator)
            generator.cleanup.callback(self.generators.remove, generator)
            return generator

    async def _use_model(
        self, source: ModelSource, on_progress: OnProgress | None, until: ExitStack
    ) -> _Shared:
        if self.device is None:
            raise TunetabError("The pool has no GPU device, so it opens models with vocab_only.")
        key = source.manifest.fingerprint, frozenset(source.manifest.files.items())
        if key not in self._models:
            chat = await ChatFormat.load(source)
            model = await load_model(self.device, source, on_progress)
            self._models[key] = _Shared(model, chat, Lexicon(chat, model.config.vocab_size))
        self._models[key].users += 1
        until.callback(self._leave_model, key)
        return self._models[key]

    def _leave_model(self, key: object) -> None:
        self._models[key].users -= 1
        if not self._models[key].users:
            self._models.pop(key).model.dispose()

    async def release_all(self) -> None:
        """Those that are still being opened too."""
        async with self._opening:
            while self.generators:
                await self.generators[-1].release()
