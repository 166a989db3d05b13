"""Tiny models with their oracle, loaded once for all the tests of generation."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch

from oracle import Oracle, relative_error
from tiny_runs import reference_model
from tunetab.generation.generator import Generator

# Of logits, relative, between passes that sum in different orders.
TOLERANCE = 2e-5


@dataclass
class Loaded:
    """`on_device` takes one as the fixture `tiny`."""

    folder: Path
    source: object
    model: object
    chat: object
    host: object

    @cached_property
    def base(self):
        return reference_model(self.folder)

    @cached_property
    def tuned(self):
        return Oracle(self.folder)

    def logits(self, ids):
        with torch.no_grad():
            return self.base(torch.tensor([ids]), use_cache=False).logits[0, -1].numpy()

    def hidden_states(self, ids):
        with torch.no_grad():
            return self.base.model(torch.tensor([ids])).last_hidden_state[0].numpy()


@asynccontextmanager
async def generating(tiny, adapter=None, **options):
    generator = await Generator.create(tiny.model, tiny.chat, adapter, **options)
    try:
        yield generator
    finally:
        await generator.release()


def random_ids(count, seed=0):
    """None is an end token."""
    return np.random.default_rng(seed).integers(3, 320, count).tolist()


def greedy(count=-1, **params):
    return {"temperature": 0, "n_predict": count, **params}


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert np.shape(actual) == np.shape(expected)
    assert relative_error(actual, expected) <= tolerance


def count_rows(generator):
    """A list that gets the number of rows of each pass from now on."""
    cache, counts = generator.context.cache, []
    rows = cache.rows

    def counted(pieces):
        counts.append(sum(len(piece.tokens) for piece in pieces))
        return rows(pieces)

    cache.rows = counted
    return counts


def families(*names):
    return pytest.mark.parametrize("tiny", names, indirect=True)
