"""Raw text as training sequences: loss on every token, and a long text split rather than cut."""

from itertools import pairwise

from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS, ChatFormat, LabelledIds


def label_document(text: str, chat: ChatFormat, *, max_length: int) -> list[LabelledIds]:
    """Pieces of even length, of which only the last has the end token.

    Each opens with context that carries no loss: the BOS or, for a model without one, the token
    before the piece. So every token that follows anything is a target exactly once.
    """
    start = chat.tokenizer.start_ids
    ids = [*chat.tokenizer.encode_quoted(chat.control_tokens.quote(text)), chat.text_end_id]
    first = 0 if start else 1
    targets, room = len(ids) - first, max_length - (len(start) or 1)
    if targets < 1 or room < 1:
        raise TunetabError("The text leaves no token to train on.")
    pieces = -(-targets // room)
    bounds = [first + targets * piece // pieces for piece in range(pieces + 1)]
    sequences = []
    for begin, end in pairwise(bounds):
        context, piece = start or [ids[begin - 1]], ids[begin:end]
        sequences.append(LabelledIds(context + piece, [NO_LOSS] * len(context) + piece))
    return sequences


def starting_lines(pieces: list[LabelledIds], chat: ChatFormat, *, first_line: int) -> list[int]:
    lines = [first_line]
    for piece in pieces[:-1]:
        text = chat.tokenizer.decode(label for label in piece.labels if label != NO_LOSS)
        lines.append(lines[-1] + text.count("\n"))
    return lines
