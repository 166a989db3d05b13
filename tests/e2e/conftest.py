"""The real `tunetab` command, and a user's hands on its page."""

import json
import re
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """`with serve(*options) as url`, from an empty store. The Hub is only its local cache."""

    @contextmanager
    def running(*options):
        command = [Path(sysconfig.get_path("scripts"), "tunetab"), "--port", "0", "--no-open"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TUNETAB_HOME", str(tmp_path_factory.mktemp("home")))
            patch.setenv("HF_HUB_OFFLINE", "1")
            process = subprocess.Popen([*command, *options], stdout=subprocess.PIPE)
        with process:
            try:
                yield process.stdout.readline().decode().split()[-1]
            finally:
                process.terminate()

    return running


@pytest.fixture(scope="module")
def tiny_url(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "tiny"
    with serve("--model", save_tiny_tokenizer(save_tiny_model(folder))) as url:
        yield url


class User:
    """Finds controls as a person does, by role and label."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        self.status = page.locator("#run-status")
        self.answers = page.locator(".answer")
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._note_error)

    def _note_error(self, message):
        if message.type in ("error", "warning") and "No available adapters" not in message.text:
            self.errors.append(message.text)

    def open(self, url):
        self.page.goto(url)
        failure = self.page.locator('#page-notice[data-level="error"]')
        expect(self.page.locator("#workspace:not([inert])").or_(failure)).to_be_visible()
        assert failure.all_inner_texts() == []
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, rows, name="rows.jsonl"):
        """`rows` is the file's text, or a list of its JSON values."""
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        with self.page.expect_file_chooser() as chooser:
            self.page.locator("#data-pick").click()
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})

    def set(self, settings):
        if not self.page.get_by_label("Rank").is_visible():
            self.page.get_by_text("Settings", exact=True).click()
        for label, value in settings.items():
            self.page.get_by_label(label).fill(str(value))
            self.page.get_by_label(label).blur()

    def wait_until_saved(self, step):
        """Returns the saved step, which is `step` or later."""
        failure = self.page.locator('#run-notice[data-level="error"]')
        while (saved := self.saved_step()) < step:
            later = self.page.get_by_text(re.compile(rf"^Saved at step (?!{saved:,}$)"))
            expect(later.or_(failure).first).to_be_visible()
            assert failure.all_inner_texts() == []
        return saved

    def saved_step(self):
        text = self.page.locator("#run-saved").inner_text()
        return int(text.removeprefix("Saved at step ").replace(",", "") or 0)

    def ask(self, question):
        self.page.get_by_label("Message").fill(question)
        self.page.keyboard.press("Enter")

    def download(self):
        with self.page.expect_download() as download:
            self.button("Download adapter").click()
        return download.value


@pytest.fixture
def new_user():
    """Makes the user of a page. Any error in a console fails the test."""
    users = []

    def make(page):
        users.append(User(page))
        return users[-1]

    yield make
    assert [error for user in users for error in user.errors] == []


@pytest.fixture
def user(new_user, page):
    return new_user(page)
