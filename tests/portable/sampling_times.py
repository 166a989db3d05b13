"""What sampling costs for each token, with no model in the way."""

import time

import numpy as np

from portable.sampling import make_lexicon, scripted
from tunetab.generation.completion import CompletionParams
from tunetab.generation.sampling.sampler import Sampler

VOCABULARY = 248_320
CHAINS = {
    "default, on the host": {"n_probs": 5},
    "penalties": {"penalty_repeat": 1.1},
    "DRY": {"dry_multiplier": 0.8},
    "typical and XTC": {"typical_p": 0.9, "xtc_probability": 0.5},
    "top-k off": {"top_k": 0},
    "grammar": {"grammar": "root ::= [^x]+"},
    "grammar against the model": {"grammar": "root ::= [0-9]+"},
    "Mirostat 2": {"mirostat": 2, "mirostat_tau": 14, "mirostat_eta": 0},
}


def model_like_logits():
    """As in a BPE vocabulary, low ids are likelier, and a few tokens hold most of the mass."""
    random = np.random.default_rng(0)
    logits = 1.5 * random.standard_normal(VOCABULARY) - np.log(np.arange(VOCABULARY) + 100)
    logits[70:76] = 9 + random.standard_normal(6)
    return logits.astype(np.float32)


async def time_sampling(device, tokenizer_json, repeats):
    """By name, the least and the median time, in microseconds."""
    lexicon, logits = make_lexicon(tokenizer_json, VOCABULARY), model_like_logits()
    prompt = np.random.default_rng(0).integers(70, 300, 2048).tolist()
    draws = 10 if device.adapter.software else 100
    times = {}

    def note(name, seconds):
        times.setdefault(name, []).append(1e6 * seconds)

    async with scripted(device, 1, VOCABULARY) as (context, gpu):
        note("readback", gpu.pace.readback_seconds)
        for name, row, params in [
            ("greedy", logits, {"temperature": 0}),
            ("default chain", logits, {}),
            ("default chain, sorted logits", np.sort(logits), {}),
        ]:
            context.show([row])
            gpu.assign([Sampler(CompletionParams(**params), lexicon, prompt).selection(0, 0)])
            for _ in range(repeats):
                began = time.perf_counter()
                gpu.begin_burst([[0.5]] * draws)
                loaded = time.perf_counter()
                for _ in range(draws):
                    gpu.draw()
                queued = time.perf_counter()
                reading = gpu.end_burst(draws)
                note("host: queue a draw", (queued - loaded) / draws)
                note("host: begin and end a burst", loaded - began + time.perf_counter() - queued)
                await reading
                note(f"draw, queue to finish: {name}", (time.perf_counter() - began) / draws)
                if "timestamp-query" in device.adapter.features:
                    gpu.begin_burst([[0.5]])
                    variables = {
                        "guided": 0,
                        "edits": 0,
                        "masked": 0,
                        "requests": 1,
                        "reporting": 0,
                    }
                    peaks, select = (await gpu._program.profile({}, variables))[-2:]
                    note(f"kernel peaks: {name}", peaks)
                    note(f"kernel select: {name}", select)

        for name, params in CHAINS.items():
            sampler = Sampler(CompletionParams(seed=0, **params), lexicon, prompt)
            gpu.assign([sampler.selection(0, 0, drawing=False)])
            for _ in range(4 * repeats):
                context.show([logits])
                began = time.perf_counter()
                gpu.set_edits([sampler.edits.current()])
                editing = time.perf_counter() - began
                (likeliest,) = await gpu.likeliest()
                began, reads = time.perf_counter(), context.whole_reads
                sampler.accept(await sampler.choose(likeliest, lambda: gpu.read_logits(0)))
                whole = " (whole row)" if context.whole_reads > reads else ""
                note(f"host: {name}{whole}", editing + time.perf_counter() - began)
    return {name: (min(values), float(np.median(values))) for name, values in times.items()}
