"""A sequence's whole state, kept on the GPU so that many continuations can start from it."""

from collections.abc import Callable, Sequence
from typing import Self

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.generation.context import Context
from tunetab.generation.sequence import CachedSequence, common_length
from tunetab.generation.state_copy import StateCopy
from tunetab.gpu.device import describe_bytes


def _cache_settings(context: Context) -> tuple[object, ...]:
    options = context.options
    return (
        options.cache_type_k,
        options.cache_type_v,
        options.rope_freq_base,
        options.rope_freq_scale,
    )


class Snapshot:
    """Attention caches and recurrent states after `tokens`. Using it does not change it."""

    def __init__(self, context: Context, sequence: CachedSequence) -> None:
        self.tokens = tuple(sequence.tokens)
        self.on_dispose: Callable[[Snapshot], object] = lambda _: None
        self._model = context.model
        self._conditions = context.tuning, _cache_settings(context)
        extents = sequence.extents(len(self.tokens))
        self._copy: StateCopy | None = StateCopy(context.model.device, extents)
        self.size = self._copy.size
        self._copy.save(extents)

    @classmethod
    async def take(cls, context: Context, sequence: CachedSequence) -> Self:
        await context.catch_up([sequence], prompts=True)
        snapshot = cls(context, sequence)
        try:
            await context.model.device.check()
        except BaseException as error:
            snapshot.dispose()
            if isinstance(error, OutOfMemoryError):
                size = describe_bytes(snapshot.size)
                raise OutOfMemoryError(f"The snapshot needs {size}. {error}") from error
            raise
        return snapshot

    def check(self, context: Context) -> None:
        if self._copy is None:
            raise TunetabError("The snapshot was released.")
        if context.model is not self._model:
            raise TunetabError("The snapshot was taken from another model.")

    def restore(self, context: Context, sequence: CachedSequence) -> None:
        """Under another adapter or other cache settings it does nothing: the tokens run again."""
        self.check(context)
        if self._copy and self._conditions == (context.tuning, _cache_settings(context)):
            context.refresh()
            self._copy.load(sequence.extents(len(self.tokens)))
            sequence.take_over(self.tokens)

    def dispose(self) -> None:
        if self._copy is not None:
            self._copy.dispose()
            self._copy = None
            self.on_dispose(self)


def start_from(
    prefix: Snapshot | None, context: Context, sequence: CachedSequence, ids: Sequence[int]
) -> int:
    """As `Context.assign`, and takes the snapshot's state where that holds more of `ids`."""
    if prefix is not None:
        prefix.check(context)
        shared = common_length(prefix.tokens, ids[:-1])
        whole = shared == len(prefix.tokens) or not context.model.config.delta_net
        if whole and shared > context.reusable(sequence, ids):
            prefix.restore(context, sequence)
    return context.assign(sequence, ids)
