"""LoRA on the GPU: all of an adapter's matrices, in a few flat banks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights, Matrix, Pairs, check_rank, layer_and_module
from tunetab.gpu.device import ALIGNMENT, Limits
from tunetab.graph.allocation import Allocation, read_tensor, write_tensor
from tunetab.graph.tensor import Tensor, round_up
from tunetab.models.config import ModelConfig
from tunetab.models.model import Model

_BANK_VALUES = Limits().binding_bytes // 4


def target_shapes(
    config: ModelConfig, modules: Collection[str] | None, layers: Collection[int] | None
) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each linear module that an adapter is to cover, by path."""
    config.require_trainable()
    places = {path: layer_and_module(path) for path in config.linear_shapes()}
    known = list(dict.fromkeys(module for _, module in places.values()))
    for module in modules or ():
        if module not in known:
            raise TunetabError(f"The model has no module {module!r}. It has {', '.join(known)}.")
    for layer in layers or ():
        if not 0 <= layer < config.layers:
            raise TunetabError(f"The model has no layer {layer}. It has 0 to {config.layers - 1}.")
    return {
        path: shape
        for path, shape in config.linear_shapes().items()
        if (layers is None or places[path][0] in layers)
        and (modules is None or places[path][1] in modules)
    }


def initial_lora(
    config: ModelConfig,
    *,
    rank: int,
    alpha: float,
    modules: Collection[str] | None = None,
    layers: Collection[int] | None = None,
    rslora: bool = False,
    seed: int = 0,
) -> LoraWeights:
    """PEFT's initialisation: A uniform within 1 / sqrt(inputs), and B zero.

    `modules` are names such as "q_proj"; None means all of them, and likewise `layers`.
    """
    check_rank(rank)
    random = np.random.default_rng(seed)
    pairs = {}
    for path, (outputs, inputs) in target_shapes(config, modules, layers).items():
        a = (2 * random.random((rank, inputs), np.float32) - 1) * np.float32(inputs**-0.5)
        pairs[path] = a, np.zeros((outputs, rank), np.float32)
    return LoraWeights(rank=rank, alpha=alpha, rslora=rslora, pairs=pairs)


def check_lora(config: ModelConfig, weights: LoraWeights) -> None:
    config.require_trainable()
    shapes = config.linear_shapes()
    for path, (a, b) in weights.pairs.items():
        if path not in shapes:
            raise TunetabError(f"The adapter is for another model: this one has no {path}.")
        if (b.shape[0], a.shape[1]) != shapes[path]:
            raise TunetabError(
                f"The adapter is for another model: its {path} has shape "
                f"{(b.shape[0], a.shape[1])}, and this one's has {shapes[path]}."
            )


@dataclass(frozen=True)
class _Slot:
    bank: int
    start: int
    # For each column of the matrix, its place in a row on the GPU.
    columns: NDArray[np.intp] | slice
    width: int


class Adapter:
    """A and B transposed are both [rank, width], padded with zeros to multiples of 4.

    The padding gets no gradient, so it stays zero. Outside the GPU the layout is always PEFT's.
    """

    def __init__(self, model: Model, weights: LoraWeights) -> None:
        """Only declares the banks; `create` gives an adapter that has its weights."""
        check_lora(model.config, weights)
        self.device = model.device
        self.model_fingerprint = model.fingerprint  # the layout of the banks is this model's
        self.rank, self.alpha, self.rslora = weights.rank, weights.alpha, weights.rslora
        self.scale = weights.scale
        # Counts changes to the weights, so that a cache can tell when it is stale.
        self.version = 0
        self._rows = round_up(self.rank, 4)
        self._slots: dict[str, list[_Slot]] = {}
        sizes = [0]

        def place(paths: list[str], count: int, order: Sequence[int] | None = None) -> None:
            """Stacks a matrix of `count` columns for each path."""
            width = round_up(count, 4)
            blocks = np.arange(count).reshape(len(order or [0]), -1)
            columns = blocks[np.argsort(order)].ravel() if order else slice(count)
            size = round_up(len(paths) * self._rows * width, ALIGNMENT // 4)
            if sizes[-1] and sizes[-1] + size > _BANK_VALUES:
                sizes.append(0)
            for index, path in enumerate(paths):
                start = sizes[-1] + index * self._rows * width
                self._slots.setdefault(path, []).append(
                    _Slot(len(sizes) - 1, start, columns, width)
                )
            sizes[-1] += size

        # In the model's order, since the layout decides how the gradient's norm rounds.
        shapes = model.config.linear_shapes()
        for group in model.config.linear_groups():
            if adapted := [path for path in group if path in weights.pairs]:
                place(adapted, shapes[adapted[0]][1], model.input_order(adapted[0]))
                for path in adapted:
                    place([path], shapes[path][0])
        self.memory = Allocation(self.device, "adapter")
        self.banks = [self.memory.declare(1, size) for size in sizes]
        for bank in self.banks:
            bank.storage.needs_gradient = True

    @classmethod
    async def create(cls, model: Model, weights: LoraWeights) -> "Adapter":
        adapter = cls(model, weights)
        await adapter.memory.allocate()
        adapter.write(weights.pairs)
        return adapter

    @property
    def paths(self) -> list[str]:
        return list(self._slots)

    def stacked_a(self, group: Sequence[str]) -> Tensor | None:
        """The A of each adapted module in one of the config's `linear_groups`."""
        slots = [self._slots[path][0] for path in group if path in self._slots]
        return self._tensor(slots[0], len(slots)) if slots else None

    def b_transposed(self, path: str) -> Tensor | None:
        return self._tensor(self._slots[path][1]) if path in self._slots else None

    def _tensor(self, slot: _Slot, stacked: int = 1) -> Tensor:
        return self.banks[slot.bank].view(slot.start, stacked * self._rows, slot.width)

    def write(self, pairs: Pairs) -> None:
        self.write_banks(self.banks, pairs)
        self.version += 1

    async def read(self) -> LoraWeights:
        pairs = await self.read_banks(self.banks)
        return LoraWeights(rank=self.rank, alpha=self.alpha, rslora=self.rslora, pairs=pairs)

    def write_banks(self, banks: Sequence[Tensor], pairs: Pairs) -> None:
        """Fills tensors shaped like `self.banks`, such as the optimiser's moments."""
        values = [np.zeros(bank.width, np.float32) for bank in banks]
        for path, (a, b) in self._slots.items():
            self._view(values, a)[:, a.columns] = pairs[path][0]
            self._view(values, b)[:, b.columns] = pairs[path][1].T
        for bank, filled in zip(banks, values, strict=True):
            write_tensor(self.device, bank, filled)

    async def read_banks(self, banks: Sequence[Tensor]) -> Pairs:
        pending = [read_tensor(self.device, bank) for bank in banks]
        values = [(await bank)[0] for bank in pending]
        return {
            path: (
                self._view(values, a)[:, a.columns].copy(),
                self._view(values, b)[:, b.columns].T.copy(),
            )
            for path, (a, b) in self._slots.items()
        }

    def _view(self, banks: Sequence[Matrix], slot: _Slot) -> Matrix:
        end = slot.start + self.rank * slot.width
        return banks[slot.bank][slot.start : end].reshape(self.rank, slot.width)

    def dispose(self) -> None:
        self.memory.dispose()
