"""From rows of logits to tokens, or to each row's likeliest candidates (wgsl/sampling/)."""

import numpy as np

from tunetab.errors import TunetabError
from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Tensor, ceil_div, new_tensor
from tunetab.graph.trace import Scalar, launch

# The largest k. Sixteen children of each must fit the default workgroup memory.
MOST_CANDIDATES = 100
_GROUP = 1024

# The kernels' structs.
REQUEST = np.dtype(
    [
        ("row", "u4"),
        ("negative_row", "u4"),
        ("guidance", "f4"),
        ("count", "u4"),
        ("top_p", "f4"),
        ("widest_gap", "f4"),
        ("temperature", "f4"),
        ("unused", "u4"),
    ]
)
EDIT = np.dtype([("place", "u4"), ("bias", "f4"), ("repeat", "f4"), ("loss", "f4")])
REPORT = np.dtype(
    [
        ("count", "u4"),
        ("unused", "u4"),
        ("masses", "f4", 2),
        ("candidates", [("id", "u4"), ("logit", "f4")], MOST_CANDIDATES),
    ]
)

# What a banned token's logit becomes.
BANNED = np.finfo(np.float32).min
# In place of a token or of a report's count: the logits hold NaN or infinity.
BROKEN = 0xFFFFFFFF
# In place of a token: every one is banned.
NO_TOKEN = 0xFFFFFFFE


def guide_logits(logits: Tensor, requests: Tensor, count: Count) -> None:
    """Moves the rows of the first `count` requests away from their negative rows, in place."""
    quads = logits.width // 4
    grid = (ceil_div(quads, 256), count)
    launch(load_kernel("sampling/guide"), grid, requests=requests, logits=logits, width=quads)


def edit_logits(logits: Tensor, edits: Tensor) -> None:
    grid = (edits.rows.scaled(per=64),)
    launch(load_kernel("sampling/edit"), grid, edits=edits, logits=logits, count=edits.rows)


def mask_words(logits: Tensor) -> int:
    """The width of a row's mask, which has a bit for each logit."""
    return ceil_div(logits.width, 32)


def mask_logits(logits: Tensor, requests: Tensor, masks: Tensor) -> None:
    quads = logits.width // 4
    grid = (ceil_div(quads, 256), masks.rows)
    kernel = load_kernel("sampling/mask")
    launch(kernel, grid, requests=requests, masks=masks, logits=logits, width=quads)


def select_tokens(
    logits: Tensor,
    requests: Tensor,
    *,
    vocab_size: int,
    reporting: Scalar,
    tape: Tensor,
    tokens: Tensor,
    reports: Tensor,
) -> None:
    """Draws into `tape` and `tokens` or, when `reporting` is not zero, fills `reports`."""
    groups = ceil_div(vocab_size, _GROUP)
    if groups > 16 * MOST_CANDIDATES:
        raise TunetabError(
            f"The vocabulary has {vocab_size:,} tokens, and sampling takes at most "
            f"{16 * MOST_CANDIDATES * _GROUP:,}."
        )
    count = requests.rows
    shared: dict[str, Tensor | Scalar] = {
        "requests": requests,
        "logits": logits,
        "tree": new_tensor(count, 68 * groups, "u32"),
        "masses": new_tensor(count, 8 * groups),
        "width": logits.width // 4,
        "vocab": vocab_size,
        "groups": groups,
        "reporting": reporting,
    }
    launch(load_kernel("sampling/peaks"), (groups, count), work=0, **shared)
    launch(
        load_kernel("sampling/select", MOST=MOST_CANDIDATES),
        (count,),
        work=0,
        tape=tape,
        tokens=tokens,
        reports=reports,
        request_count=count,
        **shared,
    )
