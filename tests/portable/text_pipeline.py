"""The text pipeline, as a host runs it."""

import gc
import time
from itertools import pairwise

from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset_in_steps
from tunetab.text.tokenizer import Tokenizer


async def encode_all(device, tokenizer_json, texts):
    return list(map(Tokenizer(tokenizer_json).encode, texts))


async def read_folder(device, files, data):
    return await read_dataset_in_steps(data, ChatFormat(files, config={}), max_length=512)


_kept = []


async def keep_for_timing(device, files, data):
    """With a new tokenizer, so that nothing is cached."""
    _kept[:] = data, ChatFormat(files, config={})
    gc.collect()


async def time_reading(device):
    """The seconds in all, the longest wait for progress, and the report."""
    times = [time.perf_counter()]
    dataset = await read_dataset_in_steps(
        *_kept, max_length=2048, on_progress=lambda *_: times.append(time.perf_counter())
    )
    times.append(time.perf_counter())
    return times[-1] - times[0], max(b - a for a, b in pairwise(times)), dataset.report
