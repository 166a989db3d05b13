"""What the decoder remembers of earlier tokens."""

from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import Count, Tensor
from tunetab.models.architecture import Attention, DeltaNet
from tunetab.models.model import Model


class Cache:
    """Two tensors a layer: keys and values, or the convolution's history and the recurrent state.

    A run gives the positions in use, its own included, as the variable "cached". Whatever lies
    before position 0 is never read, so starting again needs no clearing.
    """

    def __init__(self, model: Model, positions: int) -> None:
        self.memory = Allocation(model.device)
        self._rows = Count(positions, "cached")
        self.layers = [self._declare(mixer) for mixer in model.config.mixers]

    def _declare(self, mixer: Attention | DeltaNet) -> tuple[Tensor, Tensor]:
        declare = self.memory.declare
        if isinstance(mixer, Attention):
            width = mixer.kv_heads * mixer.head_size
            return declare(self._rows, width), declare(self._rows, width)
        states = declare(mixer.value_heads * mixer.key_size, mixer.value_size)
        return declare(mixer.conv_taps, mixer.channels), states
