"""What each planner promises, on generated sizes. Memory plans are in graph/test_memory.py."""

import hashlib
import math
from collections import Counter
from contextlib import suppress
from itertools import islice, pairwise
from types import SimpleNamespace

from gguf import GGML_QUANT_SIZES
from hypothesis import given, settings
from hypothesis import strategies as st

from tunetab.benchmark.random_weights import RandomWeights
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.quantization.settings import Quantization
from tunetab.gpu.device import AdapterInfo
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab.models.model import Model
from tunetab.models.weight_plan import plan_weights
from tunetab.text.chat import NO_LOSS
from tunetab.text.example import Example
from tunetab.text.steps import at_once
from tunetab.text.validation import split_validation
from tunetab.training.batches import Batches, Item
from tunetab.training.packing import Pair, Sample, pack
from tunetab.training.planning import Planner
from tunetab.training.sections import TrainSettings
from tunetab_server.importing.shards import write_shards
from tunetab_server.importing.tensors import TensorSpec

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)

SHAPE = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "head_dim": 16,
}
CONFIG = read_config(SHAPE)


def _numbered(number, length):
    """Its first token and then every other one has a target."""
    return Sample([number] * length, [NO_LOSS if at % 2 else number for at in range(length)])


@seeded
@given(
    lengths=st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=2), max_size=12),
    capacity=st.integers(12, 30),
)
def test_packing_holds_each_sample_once_and_whole_and_keeps_pairs_together(lengths, capacity):
    sides = [[_numbered(2 * n + i, x) for i, x in enumerate(row)] for n, row in enumerate(lengths)]
    batches = pack([Pair(*x) if len(x) == 2 else x[0] for x in sides], capacity, CONFIG)
    found = []
    for batch in batches:
        tokens, segments = batch.inputs["tokens"].tolist(), batch.inputs["segments"][:, :2].tolist()
        assert len(tokens) == batch.rows <= capacity
        packed = [tokens[start:end] for start, end in segments]
        assert all(
            ids[0] == before[0] + 1 for before, ids in pairwise([[0], *packed]) if ids[0] % 2
        )
        supervised = [row for start, end in segments for row in range(start, end, 2)]
        assert batch.inputs["supervised_rows"].tolist() == supervised
        assert batch.targets.tolist() == [tokens[row] for row in supervised]
        found += packed
    assert sorted(found) == [sample.input_ids for row in sides for sample in row]
    assert all(first.rows + second.rows > capacity for first, second in pairwise(batches))


@seeded
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=9),
    replayed=st.integers(0, 3),
    train=st.builds(
        TrainSettings,
        batch_size=st.integers(1, 4),
        gradient_accumulation=st.integers(1, 3),
        replay_ratio=st.sampled_from([0.1, 0.5, 1.0, 2.5]),
        seed=st.integers(0, 9),
    ),
)
def test_an_epoch_sees_each_example_once_in_batches_that_were_planned_for(lengths, replayed, train):
    main = [Item.of(_numbered(number, length)) for number, length in enumerate(lengths)]
    batches = Batches(main, train, replay=[Item.of(_numbered(40, 7))] * replayed)
    steps, tokens = math.ceil(len(main) / (train.batch_size * train.gradient_accumulation)), 0
    for epoch in range(2):
        seen = Counter()
        for step in range(epoch * steps + 1, (epoch + 1) * steps + 1):
            for batch in batches.for_step(step).batches:
                assert 0 < sum(unit.tokens for unit in batch) <= batches.most_batch_tokens()
                tokens += sum(unit.tokens for unit in batch)
                seen.update(unit.input_ids[0] for unit in batch)
            assert batches.tokens_through(step) == tokens
        assert abs(seen.pop(40, 0) - bool(replayed) * train.replay_ratio * len(main)) < 1
        assert seen == Counter(range(len(main)))


@settings(seeded, max_examples=15)
@given(
    longest=st.integers(1, 3000),
    batch_tokens=st.integers(1, 5000),
    recompute=st.sampled_from([None, False, True]),
    limit=st.integers(18, 23).map(lambda bits: 1 << bits),
)
def test_a_training_plan_holds_the_longest_row_within_the_limit(
    longest, batch_tokens, recompute, limit
):
    device = SimpleNamespace(adapter=AdapterInfo(name="a GPU", vendor="any", software=False))
    model = Model(device, RandomWeights("tiny", SHAPE, {}).manifest)
    planner = Planner(model, initial_lora(CONFIG, rank=2, alpha=2))
    plans, found = (
        planner.fitting_plans(
            max_length=longest,
            max_batch_tokens=batch_tokens,
            recompute=recompute,
            memory_limit=limit,
        ),
        [],
    )
    with suppress(OutOfMemoryError):
        found += islice(plans, 2)
    for plan in found:
        assert plan.rows >= longest
        assert model.memory.size + sum(plan.memory.buffer_sizes) < plan.total_bytes <= limit
        assert recompute in (None, plan.recompute)
    if not found:
        leanest = planner.plan(longest + 63, recomputed_blocks=0 if recompute is False else 3)
        assert leanest.total_bytes > limit


@settings(seeded, max_examples=150)
@given(
    rows=st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=3), min_size=1, max_size=10),
    example_an_answer=st.booleans(),
    fraction=st.sampled_from([0.01, 0.2, 0.5, 0.9]),
    seed=st.integers(0, 9),
)
def test_a_split_loses_nothing_and_validates_on_nothing_that_is_trained(
    rows, example_an_answer, fraction, seed
):
    """A row is its answers, a token each, and every prompt is the token 0."""
    examples = []
    for line, row in enumerate(rows):
        for count in range(1 if example_an_answer else len(row), len(row) + 1):
            ids = [token for answer in row[:count] for token in (0, answer)]
            first = count - 1 if example_an_answer else 0
            labels = [x if x and at > 2 * first else NO_LOSS for at, x in enumerate(ids)]
            examples.append(Example(line, ids, labels, answers=tuple(range(first, count))))
    if len({row[0] for row in rows}) == 1:  # they may all go on from one of them
        with suppress(TunetabError):
            assert all(at_once(split_validation(examples, fraction=fraction, seed=seed)))
        return
    training, held = at_once(split_validation(examples, fraction=fraction, seed=seed))
    assert training
    assert held
    assert sorted(map(id, training + held)) == sorted(map(id, examples))
    for example in held:
        ids = example.input_ids
        assert not any(other.input_ids[: len(ids)] == ids for other in training)


_BLOCKS = {kind.name.lower(): block for kind, block in GGML_QUANT_SIZES.items()}
_CHOICES = st.sampled_from([None, False, True, "q8_0", "q5_0", "q4_k"])
_WIDTHS = st.sampled_from([20, 32, 96, 256, 260, 768])


@seeded
@given(hidden=_WIDTHS, inner=_WIDTHS, tied=st.booleans(), layers=_CHOICES, tables=_CHOICES)
def test_a_weight_plan_gives_each_tensor_a_type_that_divides_its_rows(
    hidden, inner, tied, layers, tables
):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "tie_word_embeddings": tied}
    config = read_config(SHAPE | sizes)
    plan, size = plan_weights(config, Quantization(quantize=layers, quantize_te=tables)), 0
    for name, shape in config.weight_shapes().items():
        values, block_bytes = _BLOCKS[plan.types[name]]
        assert shape[-1] % values == 0
        size += math.ceil(math.prod(shape) // values * block_bytes / 16) * 16
        if "_proj" in name:
            assert (name in plan.quantized) == (bool(layers) and shape[1] % 32 == 0)
    assert plan.size == size


@settings(seeded, max_examples=20)
@given(
    tensors=st.lists(st.binary(min_size=4, max_size=60), min_size=1, max_size=4),
    shard_bytes=st.sampled_from([16, 48, 1024]),
    piece=st.integers(1, 40),
)
def test_shards_hold_every_tensor_however_it_arrives(tmp_path_factory, tensors, shard_bytes, piece):
    tensors = {str(number): data[: len(data) // 4 * 4] for number, data in enumerate(tensors)}
    source = SimpleNamespace(
        specs={name: TensorSpec("f32", (len(data) // 4,)) for name, data in tensors.items()},
        pieces=lambda: (
            (name, tensors[name][start : start + piece])
            for start in range(0, 60, piece)
            for name in reversed(tensors)
        ),
    )
    folder = tmp_path_factory.mktemp("shards")
    blobs, entries = write_shards(
        source, folder, shard_bytes=shard_bytes, on_progress=lambda *_: None
    )
    shards = [(folder / blob.sha256).read_bytes() for blob in blobs]
    assert [hashlib.sha256(shard).hexdigest() for shard in shards] == [x.sha256 for x in blobs]
    assert all(len(shard) == shard_bytes for shard in shards[:-1])
    for name, entry in entries.items():
        assert entry.offset % 16 == 0
        assert b"".join(shards)[entry.offset :][: entry.size] == tensors[name]
