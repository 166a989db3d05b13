"""What the decoder remembers of earlier tokens."""

from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import Count, Tensor
from tunetab.models.model import Model
from tunetab.ops.rows import store_rows


class Cache:
    """Keys and values of every layer, a row for each position.

    A run gives the rows in use, its own included, as the variable "cached".
    """

    def __init__(self, model: Model, positions: int) -> None:
        config = model.config
        self.memory = Allocation(model.device)
        rows, width = Count(positions, "cached"), config.kv_heads * config.head_size
        self._layers = [
            (self.memory.declare(rows, width), self.memory.declare(rows, width))
            for _ in range(config.layers)
        ]

    def extend(self, layer: int, positions: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._layers[layer]
        store_rows(keys, positions, k)
        store_rows(values, positions, v)
        return keys, values
