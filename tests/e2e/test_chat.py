"""The Chat view, in the tab that has the `trained` run."""

import json
from pathlib import Path

from playwright.sync_api import expect

from page_rows import ROWS

MARKUP = '<b>x</b><img src="none">'


def fill(view, label, text):
    view.get_by_label(label, exact=True).fill(text)
    view.get_by_label(label, exact=True).blur()


def finished(user, turn=-1):
    """The answers of a turn, once none is being written."""
    expect(user.page.locator('.answer[aria-busy="true"]')).to_have_count(0)
    expect(user.button("Send")).to_be_visible()
    return user.page.locator(".turn").nth(turn).locator(".answer")


def ask(user, question):
    user.ask(question)
    expect(user.page.locator(".asked .question").last).to_have_text(question)
    return finished(user)


def test_the_adapter_is_compared_inspected_corrected_and_kept(user, trained):
    page, view = user.page, user.go("chat", run=trained)
    expect(view.get_by_label("System prompt")).to_have_value("yes")
    fill(view, "Longest answer", "6")
    view.get_by_label("Token probabilities").check()
    base, tuned = ask(user, "cat").all()
    expect(tuned.locator(".answer-text")).to_have_text("the door")
    expect(base).to_contain_text("Base model")
    expect(view.get_by_label("Message", exact=True)).to_be_empty()
    assert base.locator(".answer-text").text_content() != "the door"

    tuned.locator(".answer-text").press("ArrowRight")
    expect(tuned.locator(".token.selected")).to_have_text("the")
    expect(tuned.locator(".token-panel li")).to_have_count(5)
    expect(tuned.locator(".token-panel li.drawn")).to_contain_text("%")
    user.check_view()

    view.get_by_label("Adapter strength").fill("0")
    user.button("Regenerate").click()
    expect(tuned).to_contain_text("strength 0")
    first, second = finished(user).locator(".answer-text").all_text_contents()
    assert first == second

    # A grammar makes the model write markup, which stays text, as the question does.
    view.get_by_label("Token probabilities").uncheck()
    view.get_by_label("Compare with the base model").uncheck()
    view.get_by_label("Grammar", exact=True).check()
    expect(user.button("Send")).to_be_disabled()
    fill(view, "GBNF grammar", f"root ::= {json.dumps(MARKUP)}")
    fill(view, "Longest answer", "")
    expect(user.button("Send")).to_be_enabled()
    user.button("Edit the message").click()
    expect(ask(user, f"{MARKUP}?").locator(".answer-text")).to_have_text(MARKUP)
    expect(view.locator(".turn")).to_have_count(1)

    user.button("Fix answer").click()
    page.get_by_label("What it should have said").fill(f"{MARKUP}!")
    user.button("Add to corrections").click()
    expect(view.locator(".correction")).to_contain_text(f"{MARKUP}!")
    user.check_markup()
    download = user.download_from(view.get_by_role("button", name="Download JSONL"))
    row = json.loads(Path(download.path()).read_bytes())
    assert [message["content"] for message in row["messages"]] == [
        "yes",
        f"{MARKUP}?",
        f"{MARKUP}!",
    ]

    saved = page.url
    user.button("New chat").click()
    expect(view.get_by_text("See what training changed")).to_be_visible()
    page.go_back()
    expect(page).to_have_url(saved)
    expect(view.locator(".correction")).to_be_visible()
    view.get_by_role("button", name=f"Delete the chat {MARKUP}").click()
    user.button("Delete").click()
    expect(view.locator(".turn")).to_have_count(0)

    user.start_afresh()
    page.get_by_role("button", name="Your corrections").click()
    expect(page.locator("#data-files")).to_contain_text("corrections.jsonl1 example")


def test_a_bare_model_is_stopped_in_mid_answer(user, trained):
    view = user.go("chat", run=trained)
    view.get_by_label("Run", exact=True).select_option("A base model")
    expect(view.get_by_text("Try the base model")).to_be_visible()
    expect(view.get_by_label("Adapter strength")).to_be_hidden()
    view.get_by_text("More samplers").click()
    fill(view, "Logit bias", "[[2, false]]")  # the end token
    # Pressed by the page itself at the first text, however slow the test's own process is.
    view.evaluate(
        """view => new MutationObserver((_, observer) => {
            if (!view.querySelector(".answer-text")?.textContent) return;
            observer.disconnect();
            view.querySelector("#chat-send").click();
        }).observe(view, { childList: true, subtree: true })"""
    )
    user.ask("cat")
    expect(user.answers.locator(".answer-text")).not_to_be_empty()
    expect(finished(user)).to_contain_text("Stopped")
    expect(view.get_by_label("Thinking")).to_be_disabled()


def test_a_run_that_learnt_to_reason_thinks_until_it_is_switched_off(user):
    answer = {"role": "assistant", "reasoning_content": "the rain", "content": "the door"}
    cards = user.go("new").locator("#models .choice")
    cards.filter(has_text="thinker").click()
    try:
        rows = [{"messages": [*row["messages"][:-1], answer]} for row in ROWS]
        run = user.train(rows, name="thoughts.jsonl", steps=40)
    finally:
        user.go("new")
        cards.first.click()
    view = user.go("chat", run=run)
    expect(view.get_by_label("Thinking")).to_be_checked()
    fill(view, "Longest answer", "24")
    view.get_by_label("Compare with the base model").uncheck()
    expect(ask(user, "cat").locator(".answer-text")).to_have_text("the door")
    reasoning = view.locator(".reasoning-text").first
    expect(reasoning).to_have_text("the rain")
    expect(reasoning).to_be_hidden()
    view.locator(".reasoning summary").click()

    view.get_by_label("Thinking").uncheck()
    unthinking = ask(user, "dog")
    expect(unthinking.locator(".answer-text")).not_to_be_empty()
    expect(unthinking.locator(".reasoning")).to_be_hidden()
    expect(reasoning).to_be_visible()
