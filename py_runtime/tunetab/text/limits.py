"""Bounds on data, far above real use. Beyond them a tab would run out of memory or seem to hang."""

from tunetab.errors import TunetabError

MOST_BYTES = 256 * 2**20  # of a file, or of a folder's files together
MOST_ROWS = 1_000_000
MOST_ROW_CHARACTERS = 16_000_000  # a document is not a row
MOST_COLUMNS = 1_000  # with a name
MOST_MESSAGES = 2_000
MOST_NESTING = 64
LONGEST_WORD = 1_000_000  # characters that a tokenizer does not split


def check_size(size: int, *, name: str) -> None:
    """For a host to call before it loads the bytes."""
    if size > MOST_BYTES:
        raise TunetabError(
            f"{name} has {-(-size // 2**20):,} MiB, and the limit is {MOST_BYTES // 2**20} MiB. "
            "Train on a part of it."
        )


def check_row_count(count: int, *, name: str) -> None:
    if count > MOST_ROWS:
        raise TunetabError(f"{name} has more than {MOST_ROWS:,} rows. Train on a part of it.")


def too_long_row(*, name: str, line: int) -> TunetabError:
    return TunetabError(
        f"{name}, line {line}: The row has more than {MOST_ROW_CHARACTERS:,} characters, which is "
        "the limit, or it opens a quote or a bracket that is not closed."
    )
