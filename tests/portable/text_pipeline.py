"""The text pipeline, as a host runs it."""

from tunetab.errors import TunetabError
from tunetab.formats.manifest import read_manifest
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, read_peft
from tunetab.formats.safetensors import read_header
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset_in_steps
from tunetab.text.tokenizer import Tokenizer
from tunetab.training.job import read_job


async def encode_all(device, tokenizer_json, texts):
    return list(map(Tokenizer(tokenizer_json).encode, texts))


async def read_folder(device, files, data):
    return await read_dataset_in_steps(data, ChatFormat(files, config={}), max_length=512)


async def refusals_of_json(device, data):
    """What each reader of a file that a user may pick says to this JSON."""
    readers = [
        lambda: read_job(data, name="job.json"),
        lambda: read_peft({CONFIG_FILE: data, WEIGHTS_FILE: b""}),
        lambda: read_header(len(data).to_bytes(8, "little") + data),
        lambda: read_manifest(data),
    ]
    refusals = []
    for read in readers:
        try:
            read()
        except TunetabError as error:
            refusals.append(str(error))
    return refusals
