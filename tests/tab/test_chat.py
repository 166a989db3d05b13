"""The Chat view's Python."""

import json

import pytest

from chatting import ask, change, corrections, do, open_chat, setup_of, turns_of
from tunetab.tab.chat import messages as sent
from tunetab.tab.chat.conversation import Answer, Conversation, Turn
from tunetab.tab.chat.settings import ChatSettings, read_chat_settings
from tunetab.tab.commands import Cancel
from tunetab.tab.subjects import Subject

SHORT = {"n_predict": "3"}


def saved_chats(tab):
    return tab.latest[sent.SavedChats].chats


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
