"""GET /api/gpu through the real bindings, over a stand-in for NVIDIA's C library."""

import ctypes

import pynvml
import pytest
from starlette.testclient import TestClient

from tunetab_server.app import create_app

MIB = 1 << 20
CARD = {
    "index": 0,
    "name": "NVIDIA Test 24GB",
    "driverVersion": "580.1",
    "temperature": 61,
    "utilization": {"gpu": 97, "memory": 0},
    "memory": {"total": 24564, "free": 20000, "used": 4100},
    "power": {"draw": 287.125, "limit": 450.0},
    "clocks": {"graphics": 2520, "memory": 10501},
}


class Library:
    """Each function fills its last pointer and returns a status, in the C library's units."""

    def __init__(self):
        self.cards = 1
        self.failures = {}  # by a function's name, or by that and its first argument
        self.open = 0

    def __getattr__(self, name):
        def call(*arguments):
            first = getattr(arguments[0], "value", None) if arguments else None
            if status := self.failures.get(name) or self.failures.get((name, first)):
                return status
            self.open += {"nvmlInitWithFlags": 1, "nvmlShutdown": -1}.get(name, 0)
            for argument in arguments:
                if isinstance(argument, ctypes.Array):
                    argument.value = b"580.1" if "Driver" in name else CARD["name"].encode()
                elif hasattr(argument, "_obj"):
                    for field, value in self._figures(name, arguments).items():
                        setattr(argument._obj, field, value)
            return pynvml.NVML_SUCCESS

        return call

    def _figures(self, name, arguments):
        memory = {"total": 24564 * MIB, "free": 20000 * MIB}
        if name == "nvmlDeviceGetClockInfo":
            clocks = {pynvml.NVML_CLOCK_GRAPHICS: 2520, pynvml.NVML_CLOCK_MEM: 10501}
            return {"value": clocks[arguments[1].value]}
        return {
            "nvmlDeviceGetCount_v2": {"value": self.cards},
            "nvmlDeviceGetHandleByIndex_v2": {},
            "nvmlDeviceGetMemoryInfo_v2": memory | {"used": 4100 * MIB, "reserved": 464 * MIB},
            "nvmlDeviceGetMemoryInfo": memory | {"used": 4564 * MIB},
            "nvmlDeviceGetTemperatureV": {"temperature": 61},
            "nvmlDeviceGetTemperature": {"value": 60},
            "nvmlDeviceGetUtilizationRates": {"gpu": 97, "memory": 0},
            "nvmlDeviceGetPowerUsage": {"value": 287_125},
            "nvmlDeviceGetEnforcedPowerLimit": {"value": 450_000},
        }[name]


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library := Library())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield library
    assert library.open == 0


@pytest.fixture
def ask(store):
    client = TestClient(create_app(store), base_url="http://127.0.0.1")
    return lambda: client.get("/api/gpu").raise_for_status().json()


def test_figures_come_in_the_units_of_nvidia_smi(library, ask):
    assert ask() == {"hasNvidiaSmi": True, "gpus": [CARD]}


def test_a_figure_that_the_card_lacks_is_null_and_an_old_driver_is_asked_the_old_way(library, ask):
    unsupported = ["PowerUsage", "UtilizationRates", "ClockInfo"]
    for names, status in [
        (unsupported, pynvml.NVML_ERROR_NOT_SUPPORTED),
        (["MemoryInfo_v2", "TemperatureV"], pynvml.NVML_ERROR_FUNCTION_NOT_FOUND),
    ]:
        library.failures |= {f"nvmlDeviceGet{name}": status for name in names}
    lacking = {
        "temperature": 60,
        "utilization": {"gpu": None, "memory": None},
        "memory": {"total": 24564, "free": 20000, "used": 4564},
        "power": {"draw": None, "limit": 450.0},
        "clocks": {"graphics": None, "memory": None},
    }
    assert ask() == {"hasNvidiaSmi": True, "gpus": [CARD | lacking]}


def test_a_lost_card_is_named_and_hides_no_other(library, ask):
    library.cards = 2
    library.failures["nvmlDeviceGetHandleByIndex_v2", 0] = pynvml.NVML_ERROR_GPU_IS_LOST
    assert ask() == {
        "hasNvidiaSmi": True,
        "gpus": [CARD | {"index": 1}],
        "error": "GPU 0 cannot be read: GPU is lost",
    }


def test_a_driver_that_does_not_start_is_named(library, ask):
    library.failures["nvmlInitWithFlags"] = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    answer = ask()
    assert "version mismatch" in answer.pop("error")
    assert answer == {"hasNvidiaSmi": False, "gpus": []}


def test_a_machine_without_the_library_gets_a_plain_answer(monkeypatch, ask):
    def missing(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", missing)
    error = "This machine has no NVIDIA driver."
    assert ask() == {"hasNvidiaSmi": False, "gpus": [], "error": error}
