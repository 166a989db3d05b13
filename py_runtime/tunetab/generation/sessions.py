"""Saves a sequence's cache and loads it again, but only where it gives the same logits."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.session import Conditions, SessionHeader, read_session, write_session
from tunetab.generation.context import Context, Tuning


class SessionPlace(Protocol):
    """Where one session is kept. A failed write leaves what was there."""

    async def read(self) -> bytes: ...

    async def write(self, data: bytes) -> None: ...


@dataclass(frozen=True)
class SessionFile:
    path: Path

    async def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise TunetabError(f"{self.path} cannot be read: {error.strerror}.") from error

    async def write(self, data: bytes) -> None:
        partial = self.path.parent / f".{self.path.name}.{secrets.token_hex(4)}"
        try:
            # It holds a conversation, so only its owner may read it.
            partial.touch(mode=0o600, exist_ok=False)
            try:
                partial.write_bytes(data)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise TunetabError(f"{self.path} cannot be written: {error.strerror}.") from error


Place = SessionPlace | str | os.PathLike[str]


def as_place(place: Place) -> SessionPlace:
    return SessionFile(Path(place).expanduser()) if isinstance(place, str | os.PathLike) else place


async def _conditions(context: Context) -> tuple[Conditions, Tuning]:
    tuning, options, fingerprint = context.tuning, context.options, None
    if tuning.adapter is not None:
        digest = hashlib.sha256()
        for path, (a, b) in (await tuning.adapter.read()).pairs.items():
            digest.update(path.encode() + a.tobytes() + b.tobytes())
        fingerprint = digest.hexdigest()
    conditions = Conditions(
        model_fingerprint=context.model.fingerprint,
        adapter_fingerprint=fingerprint,
        adapter_scale=tuning.scale,
        cache_type_k=options.cache_type_k,
        cache_type_v=options.cache_type_v,
        rope_freq_base=options.rope_freq_base,
        rope_freq_scale=options.rope_freq_scale,
    )
    return conditions, tuning


def _require_unchanged(context: Context, tuning: Tuning) -> None:
    if context.tuning != tuning:
        raise TunetabError("The adapter changed meanwhile, so the session would not match it.")


async def export_session(context: Context, max_tokens: int | None) -> bytes:
    """Of the first sequence, or of its first tokens."""
    if max_tokens is not None and (not isinstance(max_tokens, int) or max_tokens < 1):
        raise TunetabError(f"max_tokens must be at least 1 or None, not {max_tokens!r}.")
    sequence = context.sequences[0]
    tokens = list(sequence.tokens)
    if not (length := len(tokens[:max_tokens])):
        raise TunetabError("The context is empty, so there is no session to save.")
    conditions, tuning = await _conditions(context)
    if length < len(tokens) and not context.model.config.delta_net:
        await context.catch_up([sequence])  # keys and values serve any length as they are
    else:
        sequence.rewind(length)
        try:
            await context.catch_up([sequence])
        finally:
            sequence.tokens = tokens
    _require_unchanged(context, tuning)
    reads = [context.model.device.read(extent) for extent in sequence.extents(length)]
    parts = [await read for read in reads]
    header = SessionHeader(
        model=context.model.name,
        conditions=conditions,
        tokens=tokens[:length],
        part_sizes=[len(part) for part in parts],
    )
    return write_session(header, parts)


async def import_session(context: Context, data: bytes) -> list[int]:
    """Into the first sequence. It changes nothing unless all of it fits, and gives the tokens."""
    sequence = context.sequences[0]
    header, parts = read_session(data)
    conditions, tuning = await _conditions(context)
    _require_unchanged(context, tuning)
    _require_same(header, conditions)
    if not 0 < len(header.tokens) <= context.n_ctx:
        raise TunetabError(
            f"The session has {len(header.tokens):,} tokens, and the context holds 1 to "
            f"{context.n_ctx:,}."
        )
    context.model.config.check_token_ids(header.tokens)
    extents = sequence.extents(len(header.tokens))
    if [extent.size for extent in extents] != header.part_sizes:
        raise TunetabError("The session's cache does not have this model's shape.")
    context.refresh()
    sequence.rewind(0)
    for extent, part in zip(extents, parts, strict=True):
        context.model.device.write(extent, part)
    sequence.take_over(header.tokens)
    await context.model.device.check()
    return header.tokens


def _require_same(header: SessionHeader, wanted: Conditions) -> None:
    saved = header.conditions
    if saved.model_fingerprint != wanted.model_fingerprint:
        raise TunetabError(
            f"The session was saved with other weights, those of {header.model} as they were then."
        )
    if saved.adapter_fingerprint != wanted.adapter_fingerprint:
        if saved.adapter_fingerprint is None:
            raise TunetabError("The session was saved with no adapter, and one is in use.")
        now = "another" if wanted.adapter_fingerprint else "none"
        raise TunetabError(f"The session was saved with an adapter, and {now} is in use.")
    for name, value in msgspec.structs.asdict(saved).items():
        if value != (here := getattr(wanted, name)):
            raise TunetabError(f"The session was saved with {name} {value}, and here it is {here}.")
