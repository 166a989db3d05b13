"""The figures of this machine's NVIDIA cards, from the driver's management library."""

from collections.abc import Callable
from typing import Any

import pynvml

from tunetab.formats.gpu_status import Clocks, GpuInfo, GpuStatus, Memory, Power, Utilization

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


def read_gpu_status() -> GpuStatus:
    """Never raises for what the machine lacks. One broken card does not hide the others."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        reason = (
            "This machine has no NVIDIA driver."
            if error.value in _NO_DRIVER
            else f"The NVIDIA driver does not answer: {error}"
        )
        return GpuStatus(has_nvidia_smi=False, gpus=[], error=reason)
    gpus, problems = [], []
    try:
        driver = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpus.append(_read_card(index, driver))
            except pynvml.NVMLError as error:
                problems.append(f"GPU {index} cannot be read: {error}")
    except pynvml.NVMLError as error:
        problems.append(f"The NVIDIA driver does not list its cards: {error}")
    finally:
        pynvml.nvmlShutdown()
    return GpuStatus(has_nvidia_smi=True, gpus=gpus, error="\n".join(problems) or None)


def _read_card(index: int, driver: str) -> GpuInfo:
    card = pynvml.nvmlDeviceGetHandleByIndex(index)

    def figure(query: Callable[..., Any], *arguments: int) -> Any:
        try:
            return query(card, *arguments)
        except pynvml.NVMLError:
            return None

    # The first of each pair is what nvidia-smi shows, and older drivers have only the second.
    memory = figure(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
    memory = memory or figure(pynvml.nvmlDeviceGetMemoryInfo)
    temperature = figure(pynvml.nvmlDeviceGetTemperatureV, pynvml.NVML_TEMPERATURE_GPU)
    if temperature is None:
        temperature = figure(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
    rates = figure(pynvml.nvmlDeviceGetUtilizationRates)
    return GpuInfo(
        index=index,
        name=pynvml.nvmlDeviceGetName(card),
        driver_version=driver,
        temperature=temperature,
        utilization=Utilization(rates and rates.gpu, rates and rates.memory),
        memory=Memory(
            total=memory and memory.total >> 20,
            free=memory and memory.free >> 20,
            used=memory and memory.used >> 20,
        ),
        power=Power(
            draw=_watts(figure(pynvml.nvmlDeviceGetPowerUsage)),
            limit=_watts(figure(pynvml.nvmlDeviceGetEnforcedPowerLimit)),
        ),
        clocks=Clocks(
            graphics=figure(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_GRAPHICS),
            memory=figure(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        ),
    )


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
