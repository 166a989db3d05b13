"""Which adapter a job's `device` asks for. The names are PyTorch's, and gpu is any vendor's."""

import re
from typing import NamedTuple, Self

from tunetab.errors import TunetabError

_NAME = re.compile(r"(auto|cpu|mps)|(gpu|cuda)(?::(\d{1,3}))?")
_VENDORS = {"cuda": "nvidia", "mps": "apple"}


class DeviceChoice(NamedTuple):
    kind: str
    number: int  # among the adapters of that kind

    @classmethod
    def read(cls, name: str) -> Self:
        if not (match := _NAME.fullmatch(name.lower())):
            raise TunetabError(
                f"device cannot be {name!r}: expected auto, cpu, gpu:N, cuda:N or mps."
            )
        return cls(match[1] or match[2], int(match[3] or 0))

    def fits(self, *, software: bool, vendor: str) -> bool:
        if self.kind == "auto":
            return True
        return software == (self.kind == "cpu") and _VENDORS.get(self.kind, "") in vendor
