from tunetab.tab import chat_messages
from tunetab.tab.chat import conversation
from tunetab.tab.chat_messages import Answer, Turn


def test_the_adapter_answers_as_trained_and_switches_off_exactly(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        tab.send(chat_messages.SetSystemPrompt("yes"))
        base = await tab.answer(chat_messages.Ask("cat"))
        assert not base.adapter

        await tab.start(duration=25, learning_rate=0.02)
        await tab.until(lambda: not tab.chat.open)
        await tab.until(lambda: tab.chat.open)
        assert (tab.chat.system_prompt, tab.chat.turns) == ("yes", [])
        tuned = await tab.answer(chat_messages.Ask("cat"))
        assert tuned == Answer(adapter=True, text="the door", ending="complete")
        assert await tab.answer(chat_messages.Compare()) == base

        tab.send(chat_messages.ClearChat())
        tab.send(chat_messages.UseAdapter(on=False))
        assert await tab.answer(chat_messages.Ask("cat")) == base


def test_chat_goes_on_after_a_stop_and_after_a_refusal(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        tab.send(chat_messages.Ask("cat"))
        await tab.until(lambda: chat_messages.Piece in tab.latest)
        tab.send(chat_messages.StopAnswer())
        await tab.until(lambda: not tab.chat.answering)
        (stopped,) = tab.chat.turns[0].answers
        assert stopped.ending == "stopped"

        assert (await tab.answer(chat_messages.Ask("cat " * 100))).ending == "failed"
        assert "Shorten" in tab.notices["chat"]
        tab.send(chat_messages.ClearChat())
        whole = await tab.answer(chat_messages.Ask("cat"))
        assert whole.text.startswith(stopped.text)
        assert len(whole.text) > len(stopped.text)


def test_each_side_sees_its_own_earlier_answers():
    turns = [
        Turn("a", [Answer(adapter=True, text="tuned"), Answer(adapter=False, text="base")]),
        Turn("b", [Answer(adapter=True, text="only")]),
        Turn("unanswered", [Answer(adapter=True, ending="failed")]),
        Turn("c", []),
    ]
    for adapter, own in [(True, "tuned"), (False, "base")]:
        messages = conversation(turns, system_prompt="s", adapter=adapter)
        assert [message["content"] for message in messages] == ["s", "a", own, "b", "only", "c"]
