"""transformers + PEFT in f32: what Tunetab's numbers are checked against."""

import zlib

import numpy as np
import peft
import torch
import transformers

from portable.op_cases import dropout_mask
from tunetab.formats.peft import LoraWeights
from tunetab.training.packing import Sample

# Modules that read one input share the dropout mask of the first of them.
_FIRST_READER = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"} | {
    f"in_proj_{name}": "in_proj_qkv" for name in "zba"
}


def relative_error(actual, expected):
    """NaN in either gives NaN, which fails every comparison."""
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(expected)


def random_sample(random, length, *, prompt=0, vocab=320):
    """`length` inputs, of which the first `prompt` carry no loss."""
    ids = random.integers(0, vocab, length + 1).tolist()
    return Sample(ids[:-1], [-100] * prompt + ids[prompt + 1 :])


class _Masking(torch.nn.Module):
    def __init__(self, path, rate, keys):
        super().__init__()
        parent, _, module = path.rpartition(".")
        self.salt = zlib.crc32(f"{parent}.{_FIRST_READER.get(module, module)}".encode())
        self.rate, self.keys = rate, keys

    def forward(self, x):
        return x * torch.tensor(dropout_mask(self.keys, x.shape[-1], self.rate, self.salt)).float()


class Oracle:
    """A model with a random adapter whose B is not zero."""

    def __init__(self, folder, *, rank=6, alpha=9, b_scale=0.1, device="cpu", **lora):
        base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        torch.manual_seed(0)
        config = peft.LoraConfig(
            r=rank, lora_alpha=alpha, **{"target_modules": "all-linear"} | lora
        )
        self.model = peft.get_peft_model(base, config)
        self.modules = {
            name.removeprefix("base_model.model."): (
                x.lora_A.default.weight,
                x.lora_B.default.weight,
            )
            for name, x in self.model.named_modules()
            if isinstance(x, peft.tuners.lora.LoraLayer)
        }
        for _, b in self.modules.values():
            torch.nn.init.normal_(b, std=b_scale)
        self.model.to(device)
        self.config = config

    def set_dropout(self, rate, keys):
        """With the masks that Tunetab gives to the rows of these keys."""
        for path in self.modules:
            module = self.model.base_model.model.get_submodule(path)
            module.lora_dropout["default"] = _Masking(path, rate, keys)

    def set_strength(self, strength):
        for path in self.modules:
            self.model.base_model.model.get_submodule(path).set_scale("default", strength)

    def _pairs(self, pick):
        return {
            path: tuple(pick(x).detach().cpu().numpy().copy() for x in pair)
            for path, pair in self.modules.items()
        }

    def weights(self):
        return LoraWeights(
            rank=self.config.r,
            alpha=self.config.lora_alpha,
            rslora=self.config.use_rslora,
            pairs=self._pairs(lambda x: x),
        )

    def _logits(self, ids):
        return self.model(torch.tensor([ids], device=self.model.device), use_cache=False).logits[0]

    def logits(self, ids):
        with torch.no_grad():
            return self._logits(ids).cpu().numpy()

    def backward(self, batches):
        """The mean loss over all supervised tokens. Each sample runs alone, never packed."""
        self.model.zero_grad()
        samples = [sample for batch in batches for sample in batch]
        supervised = sum(target >= 0 for sample in samples for target in sample.target_ids)
        total = 0.0
        for sample in samples:
            logits = self._logits(sample.input_ids)
            targets = torch.tensor(sample.target_ids, device=logits.device)
            loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / supervised
            loss.backward()
            total += loss.item()
        return total

    def gradients(self, batches):
        self.backward(batches)
        return self._pairs(lambda x: x.grad)

    def train(self, updates, settings):
        """(loss, gradient norm) of each update."""
        parameters = [x for pair in self.modules.values() for x in pair]
        optimizer = torch.optim.AdamW(
            parameters,
            lr=settings.lr,
            betas=(settings.beta1, settings.beta2),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
        )
        history = []
        for batches in updates:
            loss = self.backward(batches)
            norm = torch.nn.utils.clip_grad_norm_(parameters, settings.max_norm or float("inf"))
            optimizer.step()
            history.append((loss, norm.item()))
        return history


def assert_pairs_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for path, pair in expected.items():
        for side, ours, theirs in zip("AB", actual[path], pair, strict=True):
            assert relative_error(ours, theirs) <= tolerance, f"{path} {side}"
