"""Asks `tokenizers` which code points are in each class. Run it to rewrite unicode_classes.json."""

import json
import unicodedata
from itertools import groupby
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

import tunetab.text

TABLE_PATH = Path(tunetab.text.__file__).with_name("unicode_classes.json")
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]


def matched_by(pattern):
    remove_others = normalizers.Replace(Regex(f"[^{pattern}]+"), "")
    return set(remove_others.normalize_str("".join(CHARACTERS)))


def digits():
    pieces = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(
        "".join(f"{character}x" for character in CHARACTERS)
    )
    return {piece for piece, _ in pieces if len(piece) == 1} - {"x"}


def composing():
    """Characters that decompose, are part of a decomposition, or are reordered as marks."""
    decompose = normalizers.NFD().normalize_str
    found = set()
    for character in CHARACTERS:
        if (parts := decompose(character)) != character:
            found.update(character, parts)
        elif unicodedata.combining(character):
            # U+0345 has the highest combining class and U+0334 the lowest.
            between = f"\u0345{character}\u0334"
            if decompose(between) != between:
                found.add(character)
    return found


def as_ranges(characters):
    codes = sorted(map(ord, characters))
    runs = [list(run) for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    return " ".join(f"{run[0][1]:x}-{run[-1][1]:x}" for run in runs)


def probe_classes():
    classes = {name: matched_by(name) for name in (r"\p{L}", r"\p{M}", r"\p{N}", r"\s")}
    classes |= {"digits": digits(), "composing": composing()}
    return {name: as_ranges(characters) for name, characters in classes.items()}


if __name__ == "__main__":
    TABLE_PATH.write_text(json.dumps(probe_classes(), indent=2) + "\n", encoding="utf-8")
