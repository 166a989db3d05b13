"""Byte-pair encoding of one word, by the ranked merges of a tokenizer.json."""

import re
from collections.abc import Set
from heapq import heapify, heappop, heappush
from itertools import pairwise

import msgspec

from tunetab.text.patterns import UnsupportedTokenizerError

_GONE = -1
_SHORT = 48
_SPACE = "\u2581"  # how SentencePiece vocabularies spell a space


class BpeSpec(msgspec.Struct):
    vocab: dict[str, int]
    merges: list[str | tuple[str, str]]  # "a b" in older files
    dropout: float | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    unk_token: str | None = None
    fuse_unk: bool = False
    byte_fallback: bool = False
    ignore_merges: bool = False


class Bpe:
    def __init__(self, spec: BpeSpec, *, special_ids: Set[int]) -> None:
        """No text ever merges into one of `special_ids`, so quoted text cannot become one."""
        for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if getattr(spec, option):
                raise UnsupportedTokenizerError(f"BPE with {option}")
        vocab = self._vocab = spec.vocab
        self._special_ids = special_ids
        self._prefers_whole_words = spec.ignore_merges
        self._unknown_id = None if spec.unk_token is None else vocab[spec.unk_token]
        self._fuses_unknown = spec.fuse_unk
        self._byte_ids = _read_byte_ids(vocab) if spec.byte_fallback else None

        # A pair's key is left * stride + right. The spare value lets _GONE pair with nothing.
        stride = self._stride = max(vocab.values(), default=0) + 2
        self._ranks: dict[int, int] = {}
        self._merged_ids: list[int] = []  # by rank
        before_space = set()
        for merge in spec.merges:
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            merged_id = vocab[left + right]
            if merged_id not in special_ids:
                self._ranks[vocab[left] * stride + vocab[right]] = len(self._merged_ids)
                self._merged_ids.append(merged_id)
                if right[0] == _SPACE:
                    before_space.add(left)
        self.word_starts = _word_starts(spec, before_space)

    def encode(self, word: str) -> tuple[int, ...]:
        if self._prefers_whole_words:
            whole = self._vocab.get(word)
            if whole is not None and whole not in self._special_ids:
                return (whole,)
        try:
            ids = [self._vocab[character] for character in word]
        except KeyError:
            ids = self._spell_with_unknowns(word)
        return self._merge_by_scanning(ids) if len(ids) <= _SHORT else self._merge_by_heap(ids)

    def _spell_with_unknowns(self, word: str) -> list[int]:
        """With neither byte tokens nor an unknown token, `tokenizers` leaves a character out."""
        ids, after_unknown = [], False
        for character in word:
            known = self._vocab.get(character)
            if known is not None:
                ids.append(known)
            elif self._byte_ids is not None:
                ids.extend(self._byte_ids[byte] for byte in character.encode())
            elif self._unknown_id is not None and not (after_unknown and self._fuses_unknown):
                ids.append(self._unknown_id)
            after_unknown = known is None
        return ids

    def _merge_by_scanning(self, ids: list[int]) -> tuple[int, ...]:
        """Lowest rank first, leftmost on ties. Quadratic, but the scans do not run in Python."""
        rank_of, stride, merged_ids = self._ranks.get, self._stride, self._merged_ids
        never = len(merged_ids)
        ids.append(_GONE)  # the neighbour of both ends
        ranks = [rank_of(left * stride + right, never) for left, right in pairwise(ids)]
        while ranks and (rank := min(ranks)) < never:
            at = ranks.index(rank)
            del ids[at], ranks[at]
            merged = ids[at] = merged_ids[rank]
            ranks[at] = rank_of(merged * stride + ids[at + 1], never)
            ranks[at - 1] = rank_of(ids[at - 1] * stride + merged, never)
        ids.pop()
        return tuple(ids)

    def _merge_by_heap(self, ids: list[int]) -> tuple[int, ...]:
        """The same merges. A heap over a linked list keeps a long word's time n log n."""
        rank_of, stride = self._ranks.get, self._stride
        queue = [
            (rank, position)
            for position, (left, right) in enumerate(pairwise(ids))
            if (rank := rank_of(left * stride + right)) is not None
        ]
        heapify(queue)
        ids.append(_GONE)  # the neighbour of both ends, at index len and at index -1
        following = list(range(1, len(ids) + 1))
        preceding = list(range(-1, len(ids) - 1))
        while queue:
            rank, position = heappop(queue)
            partner = following[position]
            if rank_of(ids[position] * stride + ids[partner]) != rank:
                continue  # an earlier merge took one of the two
            merged = ids[position] = self._merged_ids[rank]
            ids[partner] = _GONE
            before, after = preceding[position], following[partner]
            following[position], preceding[after] = after, position
            if (rank := rank_of(ids[before] * stride + merged)) is not None:
                heappush(queue, (rank, before))
            if (rank := rank_of(merged * stride + ids[after])) is not None:
                heappush(queue, (rank, position))
        return tuple([token_id for token_id in ids if token_id != _GONE])


def _read_byte_ids(vocab: dict[str, int]) -> dict[int, int]:
    names = {byte: f"<0x{byte:02X}>" for byte in range(256)}
    for byte, name in names.items():
        if name not in vocab and not (byte < 0x80 and chr(byte) in vocab):
            raise UnsupportedTokenizerError(f"byte_fallback without the token {name}")
    return {byte: vocab[name] for byte, name in names.items() if name in vocab}


def _word_starts(spec: BpeSpec, before_space: set[str]) -> re.Pattern[str] | None:
    """Matches before each space that no merge can join to the character on its left.

    Gemma does not split text into words. Cutting it here changes no id, and gives short pieces
    that repeat, so they can be cached.
    """
    stand_ins = (*(f"<0x{byte:02X}>" for byte in range(256)), spec.unk_token or "<unk>")
    if (
        _SPACE not in spec.vocab
        or spec.ignore_merges
        or not (spec.byte_fallback or spec.unk_token)  # a character left out makes new neighbours
        or any(left.endswith(stand_ins) for left in before_space)
    ):
        return None
    joiners = re.escape("".join({_SPACE, *(left[-1] for left in before_space)}))
    return re.compile(f"(?={_SPACE})(?<![{joiners}])")
