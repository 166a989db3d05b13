"""The sampling kernels, loaded onto a context's logits."""

import operator
import time
from collections.abc import Awaitable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.generation.sampling.candidates import BoundedTail, Bounds, Candidates
from tunetab.generation.sampling.pace import LONGEST_BURST, Pace
from tunetab.gpu.device import Device
from tunetab.graph.allocation import Allocation
from tunetab.graph.program import Program
from tunetab.graph.tensor import Count, Tensor, Variable
from tunetab.graph.trace import tracing
from tunetab.ops import sampling
from tunetab.ops.sampling import BROKEN, EDIT, REPORT, REQUEST

# More edits than this take several runs.
EDITS_AT_ONCE = 16384
# A bound on the relative error of the GPU's float32 sums of weights.
_MASS_ERROR = 3e-5


class Selection(NamedTuple):
    """One draw from one row of logits: the fields of ops.sampling.REQUEST."""

    row: int
    negative_row: int
    guidance: float
    count: int  # type: ignore[assignment]
    top_p: float
    widest_gap: float
    temperature: float
    unused: int = 0


def check_token(token: int) -> int:
    """Raises if the kernels found the logits broken."""
    if token == BROKEN:
        raise TunetabError(
            "The model's logits hold NaN or infinity. If an adapter is in use, its training has "
            "probably diverged."
        )
    return token


class DeviceSampler:
    """Guidance, edits and masks change the logits in place, so those are sampled only once."""

    def __init__(self, device: Device, logits: Tensor, tokens: Tensor, vocab_size: int) -> None:
        self.device = device
        self.pace = Pace(software=device.adapter.software)
        self._logits = logits
        self._vocab_size = vocab_size
        self._memory = Allocation(device)
        self._program: Program | None = None
        self._selections: Sequence[Selection] = ()
        self._guided = self._masked = 0
        self._given_edits: Sequence[NDArray[np.void]] = ()
        self._edit_parts = [np.empty(0, EDIT)]

        rows = logits.rows.capacity
        declare = self._memory.declare
        self._requests = declare(Count(rows, "requests"), REQUEST.itemsize // 4, "u32")
        self._edits = declare(Count(EDITS_AT_ONCE, "edits"), EDIT.itemsize // 4, "u32")
        self._masks = declare(Count(rows, "masked"), sampling.mask_words(logits), "u32")
        self._tape = declare(1 + LONGEST_BURST, rows, "u32")
        self._reports = declare(rows, REPORT.itemsize // 4, "u32")
        with tracing(device.adapter) as self._trace:
            sampling.guide_logits(logits, self._requests, Count(rows, "guided"))
            sampling.edit_logits(logits, self._edits)
            sampling.mask_logits(logits, self._requests, self._masks)
            sampling.select_tokens(
                logits,
                self._requests,
                vocab_size=vocab_size,
                reporting=Variable("reporting"),
                tape=self._tape,
                tokens=tokens,
                reports=self._reports,
            )

    @classmethod
    async def create(
        cls, device: Device, logits: Tensor, tokens: Tensor, *, vocab_size: int
    ) -> Self:
        """`logits` [rows, vocabulary padded to 4] and `tokens` [rows, 1] are allocated already."""
        sampler = cls(device, logits, tokens, vocab_size)
        try:
            await sampler._memory.allocate()
            sampler._program = await Program.load(device, sampler._trace)
            # Loading has emptied the queue. The first readback may be slow for being the first.
            sampler.pace.readback_seconds = min([await sampler._time_readback() for _ in range(2)])
        except BaseException:
            sampler.dispose()
            raise
        return sampler

    async def _time_readback(self) -> float:
        began = time.perf_counter()
        await self._read(self._tape, 4)
        return time.perf_counter() - began

    def assign(self, selections: Sequence[Selection]) -> None:
        """Sets what the runs that follow select. `set_edits` and `set_masks` come after it."""
        self._selections, self._masked, self._given_edits = selections, 0, ()
        guided = any(selection.row != selection.negative_row for selection in selections)
        self._guided = len(selections) if guided else 0
        self._write(self._requests, np.array([tuple(s) for s in selections], REQUEST).tobytes())

    def set_edits(self, edits: Sequence[NDArray[np.void]]) -> None:
        """For each selection, EDITs whose places are token ids. The arrays must never change."""
        if self._given_edits and all(map(operator.is_, edits, self._given_edits)):
            return
        self._given_edits = edits
        merged = np.frombuffer(bytearray(b"".join(part.tobytes() for part in edits)), EDIT)
        starts = [selection.row * self._logits.width for selection in self._selections]
        if len(merged) and any(starts):
            merged["place"] += np.repeat(np.array(starts, np.uint32), [len(part) for part in edits])
        self._edit_parts = [
            merged[start : start + EDITS_AT_ONCE]
            for start in range(0, max(len(merged), 1), EDITS_AT_ONCE)
        ]
        if len(self._edit_parts) == 1 and len(merged):
            self._write(self._edits, merged.tobytes())

    def set_masks(self, masks: Sequence[bytes]) -> None:
        """For each selection, a bit for each token that may be drawn. Empty allows them all."""
        self._masked = len(masks) if any(masks) else 0
        if self._masked:
            size = 4 * self._masks.width
            self._write(self._masks, b"".join(mask.ljust(size, b"\xff") for mask in masks))

    def begin_burst(self, chances: Sequence[Sequence[float]]) -> None:
        """Gives the uniform numbers [draws, selections] of the draws that follow."""
        cursors = bytes(4 * len(self._selections))
        self._write(self._tape, cursors + np.array(chances, np.float32).tobytes())

    def draw(self) -> None:
        """Queues a draw for each selection. The tokens go where the next step reads them."""
        self._run(reporting=0)

    def end_burst(self, draws: int) -> Awaitable[bytes]:
        """Starts reading the burst's tokens, for `burst_tokens`."""
        return self._read(self._tape, 4 * len(self._selections) * (1 + draws))

    def burst_tokens(self, tape: bytes) -> list[list[int]]:
        """[draws, selections]. An entry may also be BROKEN or NO_TOKEN."""
        words, count = memoryview(tape).cast("I").tolist(), len(self._selections)
        return [words[start : start + count] for start in range(count, len(words), count)]

    async def likeliest(self, *, edited: bool = True) -> list[Candidates]:
        """Each selection's candidates. Unless `edited`, the logits stay as the model left them."""
        if edited:
            self._run(reporting=1)
        else:
            count = len(self._selections)
            self._dispatch(guided=0, edits=0, masked=0, requests=count, reporting=1)
        data = await self._read(self._reports, REPORT.itemsize * len(self._selections))
        return list(map(self._candidates, self._selections, np.frombuffer(data, REPORT)))

    async def read_logits(self, row: int) -> NDArray[np.float32]:
        whole = self._logits.binding
        part = whole._replace(
            offset=whole.offset + 4 * row * self._logits.width, size=4 * self._vocab_size
        )
        return np.frombuffer(await self.device.read(part), np.float32)

    def _candidates(self, selection: Selection, report: np.void) -> Candidates:
        count = check_token(int(report["count"]))
        listed = report["candidates"][:count]
        ids, scores = listed["id"].astype(np.intp), listed["logit"].astype(np.float64)
        if count < selection.count or count == self._vocab_size:
            return Candidates(ids, scores)
        masses, gaps = {}, scores - scores[0]
        temperatures = 1.0, selection.temperature
        for temperature, total in zip(temperatures, report["masses"].tolist(), strict=True):
            rest, error = total - float(np.exp(gaps / temperature).sum()), _MASS_ERROR * total
            masses[temperature] = Bounds(max(0, rest - error), rest + error)
        tail = BoundedTail(self._vocab_size - count, float(scores[-1]), masses, float(scores[0]))
        return Candidates(ids, scores, tail)

    def _run(self, *, reporting: int) -> None:
        last = len(self._edit_parts) - 1
        for index, edits in enumerate(self._edit_parts):
            if last:
                self._write(self._edits, edits.tobytes())
            self._dispatch(
                guided=self._guided if index == 0 else 0,
                edits=len(edits),
                masked=self._masked if index == last else 0,
                requests=len(self._selections) if index == last else 0,
                reporting=reporting,
            )

    def _dispatch(self, **variables: float) -> None:
        if self._program is None:
            raise ValueError("the sampler was disposed")
        self._program.run({}, variables)

    def _write(self, tensor: Tensor, data: bytes) -> None:
        self.device.write(tensor.binding._replace(size=len(data)), data)

    def _read(self, tensor: Tensor, size: int) -> Awaitable[bytes]:
        return self.device.read(tensor.binding._replace(size=size))

    def dispose(self) -> None:
        if self._program is not None:
            self._program.dispose()
            self._program = None
        self._memory.dispose()
