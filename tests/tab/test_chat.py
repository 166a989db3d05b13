"""The Chat view's Python."""

import json

import pytest
import torch
import transformers

from chatting import ask, change, corrections, do, open_chat, setup_of, turns_of
from tiny_runs import reference_model, write_files
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.tab.chat import messages as sent
from tunetab.tab.chat.conversation import Answer, Conversation, Turn
from tunetab.tab.chat.settings import ChatSettings, read_chat_settings
from tunetab.tab.commands import Cancel
from tunetab.tab.device import FreeGpuMemory
from tunetab.tab.run_messages import DeleteRun
from tunetab.tab.subjects import Subject

SHORT = {"n_predict": "3"}


def saved_chats(tab):
    return tab.latest[sent.SavedChats].chats


def test_after_any_change_the_probabilities_are_those_of_a_cold_run_in_peft(
    in_browser, tiny_folder, tmp_path
):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder)

    @in_browser
    async def story(browser):
        tab, allocated = await browser.open(), browser.device.allocated_bytes
        await tab.start(duration=3, learning_rate=0.05)
        await tab.reach("finished")
        await tab.until(lambda: tab.app.shell.gpu.holder is None)
        stored, models = tab.app.shell.runs.get(tab.run.id), {0: reference_model(tiny_folder)}
        for step in (2, 3):
            files = write_peft(Checkpoint.from_bytes(await stored.load(step)).result, base_model="")
            models[step] = reference_model(tiny_folder, write_files(tmp_path / f"{step}", files))

        def check(answers, *, step, system="yes"):
            """`step` is the checkpoint that the fine-tuned side must equal. 0 is the base."""
            for side, model in {"base": models[0], "tuned": models[step]}.items():
                messages = [{"role": "system", "content": system}]
                for turn in turns_of(tab):
                    (own,) = [answer.text for answer in turn.answers if answer.side == side]
                    messages += [{"role": "user", "content": turn.question}]
                    messages += [{"role": "assistant", "content": own}]
                ids = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)
                logits = model(torch.tensor([ids["input_ids"]])).logits[0, -1].detach()
                ours = [probability for _, probability in answers[side].tokens[0].likeliest]
                assert ours == pytest.approx(logits.softmax(-1).topk(5).values.tolist(), rel=1e-3)

        await open_chat(tab)
        assert setup_of(tab).settings.system_prompt == "yes"
        await change(tab, probabilities=True, constraint="grammar", grammar='root ::= "a" | "b"')
        check(await ask(tab, "cat"), step=3)
        check(await ask(tab, "dog"), step=3)
        await open_chat(tab, run=stored.id, step="2")
        check(await ask(tab), step=2)
        await change(tab, strength=0, system_prompt="no")
        check(await ask(tab), step=0, system="no")
        await change(tab, strength=1)
        check(await ask(tab, "mat", replacing=turns_of(tab)[0].id), step=2, system="no")

        await do(tab, DeleteRun(stored.id))
        assert "has been deleted" in setup_of(tab).obstacle
        await do(tab, sent.NewChat())
        assert (setup_of(tab).subject.run, setup_of(tab).obstacle) == (None, None)
        await do(tab, FreeGpuMemory())
        assert browser.device.allocated_bytes == allocated


def test_chat_goes_on_after_a_stop_and_after_a_refusal(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await open_chat(tab)
        tab.send(sent.Ask("cat"))
        await tab.until(lambda: sent.AnswerGrew in tab.latest)
        await do(tab, Cancel("chat"))
        ((stopped,),) = [turn.answers for turn in turns_of(tab)]
        assert stopped.ending == "stopped"

        assert (await ask(tab, "cat " * 100))["base"].ending == "failed"
        assert "Shorten" in tab.notices["chat"]
        whole = (await ask(tab, "cat", replacing=turns_of(tab)[0].id))["base"]
        assert (len(turns_of(tab)), whole.ending) == (1, "context")
        assert whole.text.startswith(stopped.text)
        assert whole.token_count > stopped.token_count


def test_conversations_are_kept_and_two_tabs_overwrite_nothing(in_browser):
    @in_browser
    async def story(browser):
        first, second = await browser.open(), await browser.open()
        await open_chat(first)
        await change(first, system_prompt="no", samplers=SHORT)
        await ask(first, "cat")
        await open_chat(second, **first.latest[sent.ChatLink].params)
        assert turns_of(second) == turns_of(first)
        assert setup_of(second).settings == setup_of(first).settings

        await ask(first, "dog")
        await ask(second, "mat")
        kept = []
        for chat in saved_chats(second):
            await do(second, sent.NewChat())
            await open_chat(second, id=chat.id)
            kept.append([turn.question for turn in turns_of(second)])
        assert kept == [["cat", "mat"], ["cat", "dog"]]

        await do(second, sent.DeleteChat(setup_of(second).id))
        assert (len(saved_chats(second)), turns_of(second)) == (1, [])

        # One from a later version is neither shown nor changed.
        stored = browser.databases["tunetab-chats"]
        key = "conversations", saved_chats(second)[0].id
        stored[key] = newer = json.dumps(json.loads(stored[key]) | {"format_version": 2}).encode()
        await open_chat(second, id=key[1])
        assert "newer Tunetab" in second.notices["chat"]
        await change(second, samplers=SHORT)
        browser.quota = browser.used
        assert (await ask(second, "cat"))["base"].token_count == 3
        assert "storage is full" in second.notices["chat-history"]
        assert stored[key] == newer


def test_a_corrected_answer_becomes_a_row_and_the_chat_goes_on_from_it(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await open_chat(tab)
        await change(tab, system_prompt="no", samplers=SHORT)
        for question, tries in {"cat": ["a", "one"], "dog": ["two"]}.items():
            await ask(tab, question)
            for text in tries:
                await do(tab, sent.CorrectAnswer(turns_of(tab)[-1].id, text))
        first, second = [row["messages"] for row in await corrections(tab)]
        assert [message["content"] for message in first] == ["no", "cat", "one"]
        assert second == [
            *first[:2],
            {"role": "assistant", "content": "one", "weight": 0},
            {"role": "user", "content": "dog"},
            {"role": "assistant", "content": "two"},
        ]

        await do(tab, sent.RemoveCorrection(turns_of(tab)[0].id))
        assert [turn.correction for turn in turns_of(tab)] == [None, "two"]
        await do(tab, sent.DeleteChat(setup_of(tab).id))
        assert await corrections(tab) == [{"messages": second}]


def test_each_side_sees_its_own_earlier_answers():
    def turn(question, **texts):
        answers = [Answer(side=side, text=text) for side, text in texts.items()]
        return Turn(question=question, answers=answers, system_prompt="s")

    turns = [turn("a", base="base", tuned="tuned"), turn("b", tuned="only"), turn("-", tuned="")]
    chat = Conversation(
        subject=Subject(model=""), settings=ChatSettings(), turns=[*turns, turn("c")]
    )
    for side in ("base", "tuned"):
        contents = [message["content"] for message in chat.messages(3, side)]
        assert contents == ["s", "a", side, "b", "only", "c"]


@pytest.mark.parametrize(
    ("settings", "key", "message"),
    [
        ({"samplers": {"top_p": "2"}}, "top_p", "Top-p cannot be 2"),
        ({"samplers": {"temperature": "warm"}}, "temperature", "Temperature cannot be 'warm'"),
        ({"constraint": "json_schema", "json_schema": "{'a'}"}, "json_schema", "line 1 column 2"),
        ({"constraint": "json_schema", "json_schema": "[]"}, "json_schema", "is a JSON object"),
        ({"constraint": "grammar", "grammar": "root ::= other"}, "grammar", "other"),
        ({"constraint": "grammar"}, "grammar", "Write a GBNF grammar"),
    ],
)
def test_a_bad_setting_is_named_beside_its_field(settings, key, message):
    problems = read_chat_settings(ChatSettings(**settings), diffusion=False).problems
    assert list(problems) == [key]
    assert message in problems[key]
