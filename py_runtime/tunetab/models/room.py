"""Whether a device has room for a model, asked before any of the model is downloaded."""

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.gpu.device import Device, describe_bytes
from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import ceil_div

# A software adapter's buffers are main memory, which the system promises freely and then takes
# back by ending a process. At this size it would also spend seconds on every token.
MOST_ON_SOFTWARE = 8 << 30
# For the cache and the activations, as a share of the weights.
_WORKING_SHARE = 0.1
_PIECE_BYTES = 128 << 20


async def require_room(device: Device, name: str, weight_bytes: int) -> None:
    """WebGPU does not tell a GPU's memory, so this takes as much, and gives it back.

    What the device holds already counts as free: another model is unloaded before this one loads.
    The refusal is no `DeviceError`, since the device stays sound.
    """
    weights = f"{name} has {describe_bytes(weight_bytes)} of weights"
    advice = "Choose a smaller model, or a smaller weight format such as q4_k."
    if device.adapter.software:
        if weight_bytes > MOST_ON_SOFTWARE:
            raise TunetabError(
                f"{weights}, and {device.adapter.name} runs on the CPU, where Tunetab takes "
                f"at most {describe_bytes(MOST_ON_SOFTWARE)}. {advice}"
            )
        return
    needed = int(weight_bytes * (1 + _WORKING_SHARE))
    trial = Allocation(device)
    for left in range(needed - device.allocated_bytes, 0, -_PIECE_BYTES):
        trial.declare(1, ceil_div(min(left, _PIECE_BYTES), 4))
    try:
        await trial.allocate()
    except OutOfMemoryError as error:
        raise TunetabError(
            f"{weights} and needs about {describe_bytes(needed)} of GPU memory to run, which "
            f"{device.adapter.name} does not have free. {advice}"
        ) from error
    trial.dispose()
    await device.check()
