"""Every chain draws the tokens of the float64 reference, on the GPU and on the host."""

import random
import re

import numpy as np
import pytest

import sampling_reference as reference
from portable.sampling import END_IDS, Job, run_batches
from tunetab.generation.completion import CompletionParams
from tunetab.generation.sampling.device import EDITS_AT_ONCE
from tunetab.text.tokenizer import Tokenizer

VOCAB = 4099
STEPS = 16
P = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
PROMPT = [70, 71, 72, 70, 71, 73, 28, 70, 71, 72, 74, 70]  # 28 is ":"

DRY = {"dry_multiplier": 3, "dry_allowed_length": 1}
PENALTIES = {"penalty_repeat": 1.3}
XTC = {"xtc_probability": 0.7}
# Each parameter, as a change to a chain in which it matters.
CHANGES = [
    ({}, {"seed": 1}),
    ({}, {"temperature": 0}),
    ({}, {"temperature": 3}),
    ({}, {"top_k": 3}),
    ({}, {"top_p": 0.5}),
    ({}, {"min_p": 0.4}),
    ({}, {"typical_p": 0.4}),
    ({}, {"logit_bias": [(70, False), (71, -2.5), ("HI", 1), (71, 0.5)]}),
    ({"logit_bias": [(2, 14)]}, {"ignore_eos": True}),
    ({}, PENALTIES),
    ({}, {"penalty_freq": 0.7}),
    ({}, {"penalty_present": 2}),
    ({}, {"penalty_repeat": 0.8, "penalty_last_n": -1}),
    (PENALTIES, {"penalty_last_n": 2}),
    (PENALTIES, {"penalty_last_n": 0}),
    ({}, DRY),
    ({"dry_multiplier": 0.3, "dry_allowed_length": 0}, {"dry_base": 9}),
    (DRY, {"dry_allowed_length": 3}),
    (DRY, {"dry_penalty_last_n": 3}),
    (DRY, {"dry_sequence_breakers": ["e", "fd"]}),
    ({}, XTC),
    (XTC, {"xtc_threshold": 0.3}),
    (XTC, {"temperature": 0}),
    (XTC | {"temperature": 0}, {"temperature": -1}),
    ({}, {"mirostat": 1}),
    ({}, {"mirostat": 2}),
    ({"mirostat": 1}, {"mirostat_tau": 0.5}),
    ({"mirostat": 2}, {"mirostat_tau": 1}),
    ({"mirostat": 2, "mirostat_tau": 1}, {"mirostat_eta": 2}),
    ({"mirostat": 2}, PENALTIES),
]
# Chains that reach past the GPU's candidates.
WIDE = [
    OFF,
    OFF | {"top_k": 300},
    OFF | {"top_p": 0.9},
    OFF | {"top_k": 1500, "top_p": 0.99, "temperature": 1.4},
    OFF | {"min_p": 0.001},
    OFF | {"typical_p": 0.3},
    OFF | {"xtc_probability": 1, "xtc_threshold": 0.01},
    {"top_k": 0},
    {"temperature": -1, "logit_bias": [(70, False)]},
    {"mirostat": 1, "mirostat_tau": 9, "temperature": 1.2},
    {"mirostat": 2, "mirostat_tau": 9, "mirostat_eta": 0.5},
]


def model_like(seed=0, *, peak=11, steps=STEPS, vocab=VOCAB):
    """A few tokens stand out, as in a trained model, and they are those of PROMPT."""
    logits = 1.5 * np.random.default_rng(seed).standard_normal((steps, vocab), np.float32)
    logits[:, 70:76] = peak + logits[:, 70:76] / 2
    logits[:, 2] = 0
    return logits


def job_of(logits, params):
    return Job(logits, {"seed": 0} | params, PROMPT)


def check(job, outcome, tokenizer, **options):
    params = CompletionParams(**job.params)
    logits = job.logits
    if job.negative_logits is not None:
        negative = job.negative_logits.astype(np.float64)
        logits = negative + params.guidance_scale * (logits - negative)
    tokens, reports = reference.complete(logits, params, job.prompt, tokenizer, END_IDS, **options)
    assert (outcome.error, outcome.tokens) == (None, tokens[: job.stop_after]), job.params
    for ours, expected in zip(outcome.probs, reports, strict=False):
        assert list(ours) == list(expected), job.params
        assert ours == pytest.approx(expected, rel=1e-4)
    assert outcome.held[0] == job.prompt + outcome.tokens[:-1]
    for fed in outcome.fed:
        assert fed[: len(outcome.tokens) - 1] == outcome.tokens[:-1]


@pytest.fixture
def run(tokenizer_json):
    """Runs jobs, each alone unless `together`, and checks them against the reference."""

    def run_checked(host, jobs, *, together=False, burst=3, **options):
        batches = [jobs] if together else [[job] for job in jobs]
        outcomes = host.run(run_batches, tokenizer_json, batches, burst=burst)
        tokenizer = Tokenizer(tokenizer_json)
        for job, outcome in zip(jobs, outcomes, strict=True):
            check(job, outcome, tokenizer, **options)
        return outcomes

    return run_checked


def test_each_parameter_has_the_effect_that_the_reference_gives_it(native, run):
    logits = model_like()
    jobs = [job_of(logits, chain) for base, change in CHANGES for chain in (base, base | change)]
    outcomes = run(native, jobs, together=True)
    for (_, change), before, after in zip(CHANGES, outcomes[::2], outcomes[1::2], strict=True):
        assert before.tokens != after.tokens, change


def test_every_chain_gives_the_distribution_of_the_whole_vocabulary(host, run):
    chains = [base | change for base, change in CHANGES] + WIDE
    steps = 4 if host.name == "native" else 2
    peaked, flat = model_like(1, steps=steps), model_like(2, steps=steps, peak=4)
    jobs = [job_of(logits, chain | {"n_probs": 7}) for logits in (peaked, flat) for chain in chains]
    jobs += [job_of(flat, chain | {"n_probs": 400}) for chain in (OFF, {}, {"temperature": -1})]
    run(host, jobs, together=True)


def random_job(seed):
    chance = random.Random(seed)
    options = {
        "top_k": [0, 0, 1, 7, 100, 101, 700],
        "top_p": [1, 0.5, 0.999],
        "min_p": [0, 0, 1e-4, 0.3],
        "temperature": [0, 0.2, 1, 2.5],
        "typical_p": [1, 1, 0.2, 0.95],
        "xtc_probability": [0, 0.8],
        "xtc_threshold": [0.002, 0.05],
        "mirostat": [0, 0, 0, 1, 2],
        "mirostat_tau": [1, 4, 12],
        "penalty_repeat": [1, 0.7, 1.5],
        "dry_multiplier": [0, 2],
        "n_probs": [0, 3, 120],
    }
    params = {
        key: chance.choice(values) for key, values in options.items() if chance.random() < 0.8
    }
    if chance.random() < 0.5:
        params["grammar"] = "root ::= [0-9a-e]+"
    logits = model_like(seed, steps=4, peak=chance.choice([2, 7, 11, 16]))
    return job_of(logits, params | {"seed": seed})


def test_random_mixtures_of_samplers(native, tokenizer_json):
    tokenizer = Tokenizer(tokenizer_json)
    texts = map(tokenizer.token_bytes, range(VOCAB))
    mask = np.array([bool(re.fullmatch(rb"[0-9a-e]+", text)) for text in texts])

    def allowed(drawn):
        return mask | ((np.arange(VOCAB) == 2) & bool(drawn))

    jobs = [random_job(seed) for seed in range(80)]
    for job, outcome in zip(jobs, native.run(run_batches, tokenizer_json, [jobs]), strict=True):
        check(job, outcome, tokenizer, allowed=allowed if "grammar" in job.params else None)


def test_the_gpu_and_the_host_draw_the_same_tokens(host, run):
    chains = [
        {},
        {"temperature": 0},
        {"temperature": -1, "ignore_eos": True},
        {"temperature": 1e-40},
        {"temperature": 1e40, "top_p": 0.3, "top_k": 10},
        OFF | {"top_k": 100, "temperature": 2, "seed": 5},
        {"top_p": 0},
        {"min_p": 1},
        {"logit_bias": [(70, False), (4098, 11), (0, -3)], "ignore_eos": True},
    ]
    equal = np.zeros((3, VOCAB), np.float32)
    shapes = [model_like(3, steps=8, peak=5), equal, np.sort(model_like(4, steps=3))]
    jobs = [job_of(logits, chain) for logits in shapes for chain in chains]
    on_gpu = run(host, jobs, together=True)
    # Asking for probabilities moves the draw to the host.
    twins = [job_of(job.logits, job.params | {"n_probs": 1}) for job in jobs]
    on_host = run(host, twins, together=True)
    assert [outcome.tokens for outcome in on_gpu] == [outcome.tokens for outcome in on_host]
    assert all(outcome.on_device for outcome in on_gpu)
    assert not any(outcome.on_device for outcome in on_host)


def test_draws_follow_the_distribution_and_only_a_seed_repeats(native, tokenizer_json):
    logits = np.tile(np.log([*P[:2], 1e-30, *P[2:]]).astype(np.float32), (100, 1))
    seeds = [*range(40), 0, -1, -1]
    jobs = [Job(logits, OFF | {"seed": seed}, [0]) for seed in seeds]
    outcomes = native.run(run_batches, tokenizer_json, [jobs], burst=50)
    tokens = [outcome.tokens for outcome in outcomes]
    assert outcomes[0].on_device
    assert np.bincount(np.ravel(tokens[:40]))[[0, 1, 3, 4, 5]] / 4000 == pytest.approx(P, abs=0.02)
    assert tokens[0] == tokens[40]
    assert len({*map(tuple, tokens)}) == len(seeds) - 1


def test_the_whole_vocabulary_is_read_only_when_it_could_matter(native, run):
    logits = model_like(5, peak=16, steps=8)
    chains = [DRY | PENALTIES, XTC, {"typical_p": 0.5}, {"top_k": 0}, {"top_k": 500}, OFF]
    chains += [{"mirostat": 1}, {"mirostat": 2}, {"temperature": -1, "n_probs": 5}]
    assert (
        run(native, [job_of(logits, chain) for chain in chains], together=True)[0].whole_reads == 0
    )
    assert run(native, [job_of(model_like(peak=0), OFF)])[0].whole_reads > 0


def test_worked_penalties(native, tokenizer_json):
    def logits_after(prompt, logits, **params):
        """As differences from the last token's, which nothing touches."""
        job = Job(np.array([logits], np.float32), OFF | params | {"n_probs": 9}, prompt)
        (probs,) = native.run(run_batches, tokenizer_json, [[job]])[0].probs
        logs = np.log([probs[token] for token in range(len(logits))])
        return logs[:-1] - logs[-1]

    a, b, c, d = range(4)
    assert logits_after([a, b], [2, -2, 0], penalty_repeat=2) == pytest.approx([1, -4])
    for prompt, losses in [
        ([a, b, c, a, b], [0, 0, 0.8, 0]),
        ([a, b, c, d, a, b, c], [0, 0, 0, 1.4]),
    ]:
        assert -logits_after(prompt, [0] * 5, dry_multiplier=0.8) == pytest.approx(losses, abs=1e-6)


def test_guidance_steers_away_from_the_negative_sequence(host, run):
    logits, negative = model_like(6, steps=8), model_like(7, steps=8)
    plain = job_of(logits, {})
    for extra in ({}, PENALTIES | {"n_probs": 3}):
        guided = [
            Job(logits, plain.params | extra | {"guidance_scale": scale}, PROMPT, negative)
            for scale in (3, 0)
        ]
        outcomes = run(host, [guided[0], plain, guided[1]], together=True)
        assert len({tuple(outcome.tokens) for outcome in outcomes}) == 3
        assert outcomes[0].held[1] == [9, *outcomes[0].tokens[:-1]]


def test_runs_that_end_at_different_times_do_not_disturb_each_other(host, run):
    ending = model_like(8)
    ending[4, 2] = 40
    jobs = [
        job_of(model_like(9, steps=2), DRY),
        job_of(ending, {}),
        Job(model_like(10), {"seed": 3}, PROMPT, stop_after=9),
        job_of(model_like(11), {"logit_bias": [(71, False)]}),
        job_of(model_like(12, steps=1), {}),
    ]
    outcomes = run(host, jobs, together=True)
    assert [len(outcome.tokens) for outcome in outcomes] == [2, 5, 9, STEPS, 1]


def test_steps_run_ahead_of_a_stop_but_not_of_a_limit_or_on_a_software_adapter(native, run):
    jobs = [Job(model_like(), {"seed": 0}, PROMPT, stop_after=2), job_of(model_like(steps=5), {})]
    assert [len(outcome.fed[0]) for outcome in run(native, jobs)] == [6, 4]
    jobs.append(Job(model_like(), DRY | {"seed": 0}, PROMPT, stop_after=2))
    if native.device.adapter.software:
        assert [len(outcome.fed[0]) for outcome in run(native, jobs, burst=None)] == [1, 4, 1]


def test_more_edits_than_one_run_takes(native, run):
    vocab = EDITS_AT_ONCE + 1001
    logits, negative = (model_like(seed, steps=3, vocab=vocab) for seed in (0, 1))
    bans = [(token, False) for token in range(vocab - 9)]
    params = {"seed": 0, "logit_bias": bans, "guidance_scale": 2}
    (outcome,) = run(native, [Job(logits, params, PROMPT, negative)])
    assert min(outcome.tokens) >= vocab - 9


def test_a_grammar_restricts_the_tokens_before_the_other_samplers(host, run, tokenizer_json):
    tokenizer = Tokenizer(tokenizer_json)
    texts = [tokenizer.token_bytes(token) for token in range(VOCAB)]

    def allowed(drawn):
        said = b"".join(texts[token] for token in drawn)
        begun = re.compile(rb"[a-f]{0,4}|[a-f]{4}[0-9]{1,2}")
        mask = np.array([bool(text and begun.fullmatch(said + text)) for text in texts])
        mask[2] = len(said) > 4
        return mask

    chains = [{}, {"temperature": 0}, OFF, DRY, XTC, {"mirostat": 2}, {"n_probs": 4}, {"top_k": 2}]
    grammar = {"grammar": "root ::= [a-f]{4} [0-9]{1,2}"}
    jobs = [job_of(model_like(n, steps=8, peak=16), c | grammar) for n, c in enumerate(chains)]
    for outcome in run(host, jobs, together=True, allowed=allowed):
        assert re.fullmatch(r"[a-f]{4}\d\d?<\|im_end\|>", tokenizer.decode(outcome.tokens))


def test_penalties_and_known_masks_let_the_gpu_draw_and_step_at_once(host, run, tokenizer_json):
    texts = map(Tokenizer(tokenizer_json).token_bytes, range(VOCAB))
    digits = np.array([text.isdigit() for text in texts])
    logits = model_like(13)
    jobs = [
        Job(logits, {"seed": 0} | DRY, PROMPT, stop_after=4),
        job_of(logits[:9], PENALTIES | {"temperature": 0}),
        job_of(logits, DRY | PENALTIES | {"top_k": 3}),
    ]
    # A step past the stop, and none past a limit.
    assert [len(outcome.fed[0]) for outcome in run(host, jobs, together=True)] == [4, 8, 15]

    grammar = {"grammar": "root ::= [0-9]+", "ignore_eos": True}
    chains = [{}, {"temperature": 0}, DRY | {"top_k": 3, "top_p": 1, "min_p": 0}]
    jobs = [job_of(logits, chain | grammar) for chain in chains]
    first, *later = run(host, jobs, allowed=lambda _: digits)
    assert 0 < first.whole_reads <= 3
    assert [outcome.whole_reads for outcome in later] == [0, 0]


def test_a_mask_binds_only_its_own_run_and_hides_no_nan(native, tokenizer_json):
    logits = model_like(14)
    digits = job_of(logits, {"grammar": "root ::= [0-9]+", "ignore_eos": True})
    broken = job_of(logits.copy(), digits.params)
    broken.logits[5, 70] = np.nan
    batches = [[digits], [job_of(logits, {})], [job_of(logits, {}), digits], [broken]]
    outcomes = native.run(run_batches, tokenizer_json, batches)
    masked, free, free_again, masked_again, failed = outcomes
    assert masked.tokens == masked_again.tokens != free.tokens == free_again.tokens
    assert masked_again.whole_reads == 0
    assert failed.tokens == masked.tokens[:5]
    assert "NaN" in failed.error


def test_a_grammar_that_the_model_follows_needs_no_whole_vocabulary(native, tokenizer_json):
    job = job_of(model_like(peak=16), {"grammar": "root ::= [d-g]+"})
    (outcome,) = native.run(run_batches, tokenizer_json, [[job]])
    assert re.fullmatch("[d-g]{16}", Tokenizer(tokenizer_json).decode(outcome.tokens))
    assert outcome.whole_reads == 0


def test_a_grammar_against_bans(native, tokenizer_json):
    chains = [
        {"json_schema": {"const": 12}, "ignore_eos": True},
        {"grammar": 'root ::= "1" "2"', "logit_bias": [("2", False)]},
    ]
    jobs = [[job_of(model_like(steps=40), chain)] for chain in chains]
    # The second time the masks are known, and the GPU draws.
    ended, stuck, *again = native.run(run_batches, tokenizer_json, jobs * 2)
    assert [(o.tokens, o.error) for o in again] == [(o.tokens, o.error) for o in (ended, stuck)]
    assert (Tokenizer(tokenizer_json).decode(ended.tokens[:-1]).strip(), ended.tokens[-1]) == (
        "12",
        2,
    )
    assert "No token can come next" in stuck.error
