"""The answer of `GET /api/gpu`, in the units of nvidia-smi. None: the card does not report it."""

import msgspec


class Utilization(msgspec.Struct, frozen=True):
    """Percent of the time in which kernels ran, and in which memory was read or written."""

    gpu: int | None
    memory: int | None


class Memory(msgspec.Struct, frozen=True):
    """MiB, for all programs together."""

    total: int | None
    free: int | None
    used: int | None


class Power(msgspec.Struct, frozen=True):
    """Watts."""

    draw: float | None
    limit: float | None


class Clocks(msgspec.Struct, frozen=True):
    """MHz."""

    graphics: int | None
    memory: int | None


class GpuInfo(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    index: int
    name: str
    driver_version: str
    temperature: int | None  # degrees Celsius
    utilization: Utilization
    memory: Memory
    power: Power
    clocks: Clocks


class GpuStatus(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    has_nvidia_smi: bool  # whether NVIDIA's driver answers
    gpus: list[GpuInfo]
    error: str | None = None
