"""The text pipeline, as a host runs it."""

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
