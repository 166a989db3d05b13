"""The text pipeline, as a host runs it."""

from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset_in_steps
from tunetab.text.tokenizer import Tokenizer


async def encode_all(device, tokenizer_json, texts):
    return list(map(Tokenizer(tokenizer_json).encode, texts))


async def read_folder(device, files, data):
    return await read_dataset_in_steps(data, ChatFormat(files, config={}), max_length=512)
