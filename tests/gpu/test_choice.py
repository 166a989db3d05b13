import asyncio
from types import SimpleNamespace

import pytest
import wgpu

from tunetab.errors import DeviceError
from tunetab.gpu.native import _choose_adapter

ADAPTERS = [
    SimpleNamespace(
        info={
            "device": name,
            "vendor": "",
            "vendor_id": pci,
            "adapter_type": kind,
            "backend_type": api,
        }
    )
    for name, pci, kind, api in [
        ("Iris", 0x8086, "IntegratedGPU", "Vulkan"),
        ("first RTX", 0x10DE, "DiscreteGPU", "Vulkan"),
        ("first RTX again", 0x10DE, "DiscreteGPU", "D3D12"),
        ("second RTX", 0x10DE, "DiscreteGPU", "Vulkan"),
        ("WARP", 0x1414, "CPU", "D3D12"),
    ]
]


@pytest.fixture
def choose(monkeypatch):
    for name, result in {"request_adapter": ADAPTERS[1], "enumerate_adapters": ADAPTERS}.items():
        monkeypatch.setattr(wgpu.gpu, f"{name}_async", lambda x=result, **_: asyncio.sleep(0, x))
    return lambda name: asyncio.run(_choose_adapter(name)).info["device"]


def test_a_card_counts_once_and_discrete_ones_come_first(choose):
    chosen = [choose(name) for name in ("auto", "CUDA", "cuda:1", "gpu:2", "cpu")]
    assert chosen == ["first RTX", "first RTX", "second RTX", "Iris", "WARP"]
    for name in ("cuda:2", "mps"):
        with pytest.raises(DeviceError, match="It has: first RTX"):
            choose(name)
