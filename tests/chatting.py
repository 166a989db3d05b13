"""A user's hands on the Chat view, for a `Tab` of tests/tab/conftest.py."""

import json

from msgspec.structs import replace

from tunetab.tab.chat import messages as sent


def setup_of(tab):
    return tab.latest[sent.ChatSetup]


def turns_of(tab):
    return tab.latest[sent.ChatTurns].turns


async def corrections(tab):
    """Commands are taken in order, so this also waits for all that were sent before."""
    before = len(tab.files)
    tab.send(sent.DownloadCorrections())
    await tab.until(lambda: len(tab.files) > before)
    return [json.loads(line) for line in tab.files.pop().splitlines()]


async def do(tab, command):
    """Until any answer that it starts has ended."""
    tab.send(command)
    await corrections(tab)
    await tab.until(lambda: not setup_of(tab).answering)


async def open_chat(tab, **params):
    tab.go("chat", **params)
    await corrections(tab)


async def change(tab, **settings):
    await do(tab, sent.ChangeChatSettings(replace(setup_of(tab).settings, **settings)))


async def ask(tab, question=None, *, replacing=None):
    """The answers by side. With no question, the last one is answered again."""
    if tab.app.shell.route.view != "chat":
        await open_chat(tab)
    await do(tab, sent.Regenerate() if question is None else sent.Ask(question, replacing))
    return {answer.side: answer for answer in turns_of(tab)[-1].answers}
