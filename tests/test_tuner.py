"""The few-line API. tests/e2e/test_static_site.py runs the examples that are built on it."""

import pytest

from tiny_runs import reference_greedy, reference_model, save_tiny_chat_model, write_files
from tunetab.errors import TunetabError
from tunetab.text.chat import ChatFormat
from tunetab.tuner import Tuner

TURNS = [{"role": "system", "content": "yes"}, {"role": "user", "content": "cat"}]
ROW = {"messages": [*TURNS, {"role": "assistant", "content": "the door"}]}


def test_it_chats_with_what_it_trained_as_peft_does_and_frees_the_gpu(native, store, tmp_path):
    source = store.open(save_tiny_chat_model(tmp_path / "tiny"))

    async def story(device):
        before, steps = device.allocated_bytes, []
        tuner = await Tuner.open(source, device=device)
        base = await tuner.chat(TURNS, temperature=0, n_predict=4)
        with pytest.warns(UserWarning, match="1 dropped(?s:.*)line 2"):
            await tuner.train(
                [ROW, {"messages": TURNS}],
                {"train.steps": 3, "train.lr": 0.01},
                on_step=steps.append,
            )
        assert [step.step for step in steps] == [1, 2, 3]
        for rows, settings, message in [
            ([ROW], {"save.save_every": 1}, "save.save_every cannot be set here"),
            ([ROW], {"network.pretrained_lora_path": "x"}, "cannot be set here"),
            ([ROW], {"train.stpes": 1}, "stpes"),
            ([ROW], {"objective.code": "raise SystemExit"}, "none of it was run"),
            ("rows.jsonl", {}, "must be a list"),
            ([{"text": object()}], {}, "only what JSON can"),
        ]:
            with pytest.raises(TunetabError, match=message):
                await tuner.train(rows, settings)
        with pytest.raises(TunetabError, match="it ran"):
            await tuner.train([ROW], {"objective.code": "raise OSError('it ran')"}, allow_code=True)
        tuned = await tuner.chat("cat", temperature=0, n_predict=4)
        tuner.close()
        assert device.allocated_bytes == before
        return base, tuned, tuner.adapter, await ChatFormat.load(source)

    base, tuned, adapter, chat = native.run(story)
    assert base != tuned
    for text, folder in [(base, None), (tuned, write_files(tmp_path / "adapter", adapter))]:
        model = reference_model(tmp_path / "tiny", folder)
        ids = reference_greedy(model, chat.prompt_ids(TURNS), 4, stop_ids=chat.stop_ids)
        assert text == chat.tokenizer.decode([x for x in ids if x not in chat.stop_ids])
