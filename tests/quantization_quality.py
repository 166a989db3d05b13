"""How far each quantised type moves a real model's predictions, beside llama-quantize's.

    python tests/quantization_quality.py PATH/TO/llama-quantize [--model M] [--windows N]

Both sides quantise the same tensors to the same types, the `gguf` package decodes them, and
transformers runs them in f32. The text is Python's language reference, which comes with Python.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import torch
import transformers

from dequantized import dequantize, stored_tensors
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.quantization.settings import Quantization
from tunetab_server.store import ModelStore

WINDOW = 256


def text_windows(tokenizer, count):
    text = "\n".join(topics[key] for key in sorted(topics))
    starts = np.linspace(0, len(text), count, endpoint=False).astype(int)
    pieces = [text[start : start + 16 * WINDOW] for start in starts]
    return [torch.tensor([tokenizer(piece).input_ids[:WINDOW]]) for piece in pieces]


def write_gguf(path, model):
    """The matrices, and the least that llama-quantize reads. Blocks never span two rows, so the
    order of llama.cpp's own query and key rows would change nothing."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    mapping = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    names = {}
    for name, x in model.named_parameters():
        if x.ndim == 2:
            theirs = mapping.get_name(name, try_suffixes=[".weight"])
            names[theirs] = name
            writer.add_tensor(theirs, x.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return names


def llama_tensors(program, original, names, dtype, manifest):
    path = original.with_name("quantized.gguf")
    command = [program]
    for theirs, name in names.items():
        command += ["--tensor-type", f"^{re.escape(theirs)}$={manifest.tensors[name].dtype}"]
    subprocess.run([*command, original, path, dtype], check=True, capture_output=True)
    tensors = {}
    for tensor in gguf.GGUFReader(path).tensors:
        entry = manifest.tensors[names[tensor.name]]
        assert tensor.tensor_type.name.lower() == entry.dtype, (tensor.name, tensor.tensor_type)
        tensors[names[tensor.name]] = dequantize(tensor.data, entry.dtype, entry.shape)
    return tensors


def log_probs(model, tensors, windows):
    replaced = {name: torch.from_numpy(x) for name, x in tensors.items()}
    for ids in windows:
        output = torch.func.functional_call(model, replaced, ids, {"use_cache": False})
        yield output.logits[0].log_softmax(-1)


def squared_error(model, tensors):
    pairs = [(model.get_parameter(name), torch.from_numpy(x)) for name, x in tensors.items()]
    return sum((a - b).square().sum() for a, b in pairs) / sum(a.square().sum() for a, _ in pairs)


def compare(label, model, sides, windows, reference):
    """Standard errors are over windows, as the tokens of one are not independent."""
    divergences = {}
    for side, tensors in sides.items():
        if divergences and all(np.array_equal(x, sides["ours"][k]) for k, x in tensors.items()):
            print(f"{label:<22}{side:<16}the same weights", flush=True)
            return
        scores = [
            ((p.exp() * (p - q)).sum(-1).mean(), (p.argmax(-1) == q.argmax(-1)).float().mean())
            for p, q in zip(reference, log_probs(model, tensors, windows), strict=True)
        ]
        divergences[side], same = np.array(scores).T
        print(
            f"{label:<22}{side:<16}KL {mean_and_error(divergences[side])}, same top token "
            f"{same.mean():.1%}, weight error {squared_error(model, tensors).sqrt():.3%}",
            flush=True,
        )
    difference = divergences["ours"] - divergences["llama-quantize"]
    print(f"{label:<22}{'difference':<16}KL {mean_and_error(difference)}", flush=True)


def mean_and_error(values):
    return f"{values.mean():.5f} ± {values.std(ddof=1) / len(values) ** 0.5:.5f}"


def measure(program, name, count, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.requires_grad_(False)
    windows = text_windows(transformers.AutoTokenizer.from_pretrained(name), count)
    names = write_gguf(folder / "original.gguf", model)
    reference = list(log_probs(model, {}, windows))
    store = ModelStore(folder / "store")
    for dtype in QUANTIZERS:
        stored = store.open(name, quantization=Quantization(quantize=dtype))
        manifest = stored.manifest
        print(f"{dtype}: {sum(shard.size for shard in manifest.shards) / 1e6:.0f} MB", flush=True)
        theirs = llama_tensors(program, folder / "original.gguf", names, dtype, manifest)
        ours = {key: x for key, x in stored_tensors(stored).items() if key in theirs}
        sides = {"ours": ours, "llama-quantize": theirs}
        compare(dtype, model, sides, windows, reference)
        exact = [key for key in ours if manifest.tensors[key].dtype == dtype]
        if len(exact) < len(ours):
            sides = {side: {key: x[key] for key in exact} for side, x in sides.items()}
            compare(f"{dtype}, no fallback", model, sides, windows, reference)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="llama.cpp's llama-quantize")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Llama")
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(args.program, args.model, args.windows, Path(temporary))
