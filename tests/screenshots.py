"""Captures every view in both themes, wide and at phone width, after a newcomer's three clicks.

python tests/screenshots.py OUT                  a tiny model with random weights: quick
python tests/screenshots.py OUT --model ID       a real one

OUT keeps the browser's profile, so a second call uses the run that the first one trained.
"""

import argparse
import re
from itertools import product
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from browsers import CONFIG
from page_user import User
from servers import served

VIEWS = ("new", "run", "runs", "chat", "evaluate", "export", "device")
SIZES = {"wide": {"width": 1360, "height": 900}, "phone": {"width": 390, "height": 844}}
EXAMPLE = "Café orders to JSON"
LONGEST_WAIT_MS = 3_600_000


def capture(user, out, view, state=""):
    page = user.page
    for (size, viewport), theme in product(SIZES.items(), ("light", "dark")):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=theme)
        # As tall as the page, since a full-page capture misplaces whatever is fixed or sticky.
        height = page.evaluate("document.documentElement.scrollHeight")
        page.set_viewport_size(viewport | {"height": height})
        if page.evaluate("document.documentElement.scrollHeight") > height:  # it fills any screen
            page.set_viewport_size(viewport)
        page.wait_for_timeout(400)  # charts draw after a pause
        page.screenshot(path=out / f"{view}{state}-{size}-{theme}.png")
    page.set_viewport_size(SIZES["wide"])


def choose_example(user):
    user.start_afresh().get_by_role("button", name=EXAMPLE).click()
    expect(user.page.locator("#plan-facts")).to_contain_text(re.compile(r"iB.*About"))


def train(user, out):
    for view in VIEWS:
        user.go(view)
        capture(user, out, view, "-empty")
    choose_example(user)
    print("Planned:", user.page.locator("#plan-facts").inner_text().split("\n")[-1], flush=True)
    user.press_train()
    user.wait_until_saved(11)
    capture(user, out, "run", "-live")


def use_the_run(user, out, views):
    page = user.page
    user.go("run")
    expect(user.status).to_have_text("Finished")
    print("Taken:", page.locator("#run-time").inner_text(), flush=True)
    for view in views:
        if view == "new":
            choose_example(user)
        shown = user.go(view)
        if view == "chat":
            shown.locator("#chat-suggestions button").first.click()
            expect(user.answers.last).to_have_attribute("data-ending", re.compile("."))
            page.keyboard.press("Escape")
        elif view == "evaluate":
            shown.locator('[name="source"]:enabled:not([value="file"])').first.check()
            shown.get_by_role("button", name="Evaluate", exact=True).click()
            expect(shown.locator("tbody tr").first).to_be_visible()
            expect(shown.locator("#evaluate-progress")).to_be_hidden()
        elif view == "device":
            expect(shown.locator("#stored-runs li").first).to_be_visible()
            shown.get_by_text("Features and limits").click()
        capture(user, out, view)


def tiny_model(folder):
    from tiny_models import save_tiny_model
    from tiny_tokenizer import save_tiny_tokenizer

    return folder if folder.exists() else save_tiny_tokenizer(save_tiny_model(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--port", default="7439", help="the profile's storage belongs to it")
    parser.add_argument("--views", nargs="+", choices=VIEWS, default=VIEWS)
    args = parser.parse_args()
    model = args.model or tiny_model(args.out.resolve() / "tiny")
    expect.set_options(timeout=LONGEST_WAIT_MS)
    with served("--model", model, port=args.port) as url, sync_playwright() as playwright:
        tabs = playwright.chromium.launch_persistent_context(
            args.out / "profile", viewport=SIZES["wide"], **CONFIG.launch_options()
        )
        tabs.set_default_timeout(LONGEST_WAIT_MS)
        user = User(tabs.new_page()).open(url)
        if user.go("runs").locator("#runs-empty").is_visible():
            train(user, args.out)
        use_the_run(user, args.out, args.views)
        user.check_guards()
        tabs.close()


if __name__ == "__main__":
    main()
