"""A tiny chat model with data and adapters, for tests of runs, generation and the commands."""

import functools
import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.formats.peft import LoraWeights, layer_and_module
from tunetab.models.model import Model, load_model
from tunetab.text.chat import ChatFormat

# Seven rows of seven lengths, so that a step's token count tells which rows it saw.
ROWS = [{"prompt": "say " + "z" * 2**n, "completion": f"the answer is {n}"} for n in range(7)]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def save_tiny_chat_model(folder, **settings):
    return save_tiny_tokenizer(save_tiny_model(folder, **settings))


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def random_lora(config, *, rank=3, alpha=5.0, rslora=False, layers=None, seed=0):
    """B is not zero, so the adapter changes the model and A gets a gradient."""
    random = np.random.default_rng(seed)
    pairs = {
        path: tuple(
            0.1 * random.standard_normal(shape, np.float32)
            for shape in ((rank, inputs), (outputs, rank))
        )
        for path, (outputs, inputs) in config.linear_shapes().items()
        if layers is None or layer_and_module(path)[0] in layers
    }
    return LoraWeights(rank=rank, alpha=alpha, rslora=rslora, pairs=pairs)


def reference_model(folder, adapter=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model


def reference_loss(model, examples):
    """The mean over all supervised tokens."""
    total = count = 0
    for example in examples:
        supervised = sum(label != -100 for label in example.labels)
        ids, labels = torch.tensor([example.input_ids]), torch.tensor([example.labels])
        total, count = total + supervised * model(ids, labels=labels).loss, count + supervised
    return total / count


def reference_greedy(model, ids, count, *, stop_ids=()):
    drawn = []
    with torch.no_grad():
        while len(drawn) < count and not (drawn and drawn[-1] in stop_ids):
            drawn.append(int(model(torch.tensor([ids + drawn])).logits[0, -1].argmax()))
    return drawn


class MemoryStore:
    """A `CheckpointStore` in a dict. `full` makes it refuse as a browser over its quota does."""

    def __init__(self, files=()):
        self.files = dict(files)
        self.full = False

    async def steps(self):
        return list(self.files)

    async def load(self, step):
        return self.files[step]

    async def save(self, step, data):
        if self.full:
            raise OSError("the quota is used up")
        self.files[step] = data

    async def delete(self, step):
        del self.files[step]


@dataclass
class Tiny:
    folder: Path
    model: Model
    chat: ChatFormat
    host: object


@contextmanager
def loaded_tiny_model(host, store, folder, **settings):
    source = store.open(save_tiny_chat_model(folder, **settings))

    async def load(device):
        return Tiny(folder, await load_model(device, source), await ChatFormat.load(source), host)

    tiny = host.run(load)
    try:
        yield tiny
    finally:
        tiny.model.dispose()


def on_device(test):
    """Runs an async test that takes the fixture `tiny`, and checks that it frees GPU memory."""

    @functools.wraps(test)
    def run(**fixtures):
        device = fixtures["tiny"].model.device
        before = device.allocated_bytes
        fixtures["tiny"].host.run(lambda _: test(**fixtures))
        assert device.allocated_bytes == before

    return run
