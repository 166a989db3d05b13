"""`tunetab bench --task generate` does the work that it reports. No timing is judged."""

import json

import msgspec

from tunetab.benchmark.random_vocabulary import random_chat_format
from tunetab.benchmark.run import Report, Request, answer_request
from tunetab_server.commands.bench import _describe


def test_every_variant_decodes_all_of_its_tokens(tiny):
    request = Request(
        name="tiny",
        config=json.loads((tiny.folder / "config.json").read_text()),
        task="generate",
        settings={"prompt_length": "9", "decode_length": "12", "parallel": "2"},
        profile=True,
    )
    before = tiny.model.device.allocated_bytes
    report = msgspec.json.decode(
        tiny.host.run(answer_request, msgspec.json.encode(request)), type=Report
    )
    assert tiny.model.device.allocated_bytes == before
    steps = {name: speeds.decode_steps for name, speeds in report.generation.variants.items()}
    assert steps == dict.fromkeys(["greedy", "default", "dry", "json", "adapter"], 24)
    dispatches = {
        name: sum(kernel.dispatches for kernel in kernels)
        for name, kernels in report.generation.kernels.items()
    }
    assert dispatches["prefill with the adapter"] > dispatches["prefill"] > 0
    assert "2 x 9 prompt tokens and 12 after them" in _describe(report)


def test_the_random_vocabulary_fills_the_models():
    chat = random_chat_format(5000)
    texts = {chat.tokenizer.token_bytes(token) for token in range(5000)}
    assert (len(texts - {b""}), chat.stop_ids) == (5000, {4999})
    assert chat.tokenizer.decode(chat.tokenizer.encode('{"é": 1}')) == '{"é": 1}'
