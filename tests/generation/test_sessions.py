"""Sessions as bytes, in a file and in IndexedDB."""

import struct
from dataclasses import replace

import pytest

from conversations import assert_close, count_rows, families, generating, greedy, random_ids
from portable.generation import session_through_indexed_db
from tiny_runs import on_device
from tunetab.errors import TunetabError

IDS = random_ids(30)


@families("llama", "qwen3.5")
@on_device
async def test_a_session_goes_on_in_another_context_with_no_prefill(tiny, tmp_path):
    weights, path = tiny.tuned.weights(), tmp_path / "talk.session"
    expected = tiny.tuned.logits([*IDS, 5])
    async with generating(tiny, weights) as saver, generating(tiny, weights, n_ctx=40) as loader:
        await saver.logits(IDS)
        assert await saver.save_session(path) == 30
        start = await saver.export_session(max_tokens=13)
        assert_close(await saver.step(5), expected[-1])

        await loader.logits(random_ids(35, seed=1))
        rows = count_rows(loader)
        assert await loader.load_session(str(path)) == (30, loader.detokenize(IDS))
        assert_close(await loader.step(5), expected[-1])
        assert (await loader.import_session(start)).tokens_loaded == 13
        assert_close(await loader.step(IDS[13]), expected[13])
        assert rows == [1, 1]

        await loader.load_session(path)
        assert (await loader.complete([*IDS, 5], greedy(0))).tokens_cached == 30
        assert_close(await loader.logits(IDS[:20]), expected[19])
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


@pytest.fixture
def other(load_tiny):
    return load_tiny("qwen3.5")


@on_device
async def test_a_session_that_does_not_fit_is_refused_and_changes_nothing(tiny, other, tmp_path):
    weights = tiny.tuned.weights()
    doubled = replace(weights, pairs={path: (a, 2 * b) for path, (a, b) in weights.pairs.items()})
    async with generating(tiny) as generator:
        with pytest.raises(TunetabError, match="empty"):
            await generator.export_session()
        await generator.advance(IDS)
        of_base = await generator.export_session()
        await generator.use_adapter(weights)
        tuned = await generator.export_session()

    mismatches = [
        (other, of_base, None, {}, "other weights"),
        (tiny, of_base, weights, {}, "saved with no adapter"),
        (tiny, tuned, None, {}, "an adapter, and none"),
        (tiny, tuned, doubled, {}, "an adapter, and another"),
        (tiny, tuned, weights, {"adapter_scale": 2}, "adapter_scale 1.5, and here it is 3"),
        (tiny, of_base, None, {"cache_type_v": "f16"}, "cache_type_v f32, and here it is f16"),
        (tiny, of_base, None, {"rope_freq_base": 50}, "rope_freq_base"),
        (tiny, of_base, None, {"n_ctx": 29}, "30 tokens, and the context holds 1 to 29"),
    ]
    for model, data, adapter, options, message in mismatches:
        async with generating(model, adapter, **options) as generator:
            with pytest.raises(TunetabError, match=message):
                await generator.import_session(data)

    damaged = [
        (b"", "not a Tunetab session"),
        (b"<!doctype html>" * 9, "not a Tunetab session"),
        (of_base[:-4], "checksum"),
        (of_base + b"\0", "checksum"),
        (of_base[:-1] + bytes([of_base[-1] ^ 1]), "checksum"),
        (of_base[:8] + struct.pack("<I", 2) + of_base[12:], "format version 2"),
        (of_base[:16] + struct.pack("<I", 7) + of_base[20:], "header is damaged"),
    ]
    async with generating(tiny, weights, adapter_scale=0) as generator:
        await generator.advance([7, 8])
        for data, message in damaged:
            with pytest.raises(TunetabError, match=message):
                await generator.import_session(data)
        with pytest.raises(TunetabError, match="cannot be read"):
            await generator.load_session(tmp_path / "missing")
        with pytest.raises(TunetabError, match="cannot be written"):
            await generator.save_session(tmp_path / "missing" / "file")
        with pytest.raises(TunetabError, match="max_tokens"):
            await generator.export_session(max_tokens=0)
        assert_close(await generator.step(9), tiny.logits([7, 8, 9]))
        assert (await generator.import_session(of_base)).tokens_loaded == 30


def test_a_tab_keeps_a_session_in_indexed_db(chromium, other):
    seen = chromium.run(session_through_indexed_db, other.source, IDS)
    assert (seen["names"], seen["tokens_loaded"], seen["leaked"]) == (["talk"], 29, 0)
    assert "no session named 'talk'" in seen["after_deleting"]
    assert_close(seen["logits"], other.logits(IDS))
