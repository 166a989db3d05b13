"""The text pipeline, as a host runs it."""

import time

from tunetab.examples import BUNDLED
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset
from tunetab.text.tokenizer import Tokenizer


async def encode_all(device, tokenizer_json, texts):
    return list(map(Tokenizer(tokenizer_json).encode, texts))


async def read_bundled(device, files, name):
    dataset = read_dataset(BUNDLED[name].read(), ChatFormat(files, config={}), max_length=512)
    return [
        [example.input_ids, example.labels] for example in dataset.examples
    ], dataset.fingerprint


async def time_reading(device, files, data):
    started = time.perf_counter()
    chat = ChatFormat(files, config={})
    loaded = time.perf_counter()
    report = read_dataset(data, chat, max_length=2048).report
    return loaded - started, time.perf_counter() - loaded, report.summary(notes_shown=0)
