"""A user's hands on the page, and the guards that every test of it runs under."""

import json
import re
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from axe import serious_violations
from page_rows import ROWS

# All that the page may ask of its server. None has room for anything of the user's.
_FETCHED = re.compile(
    r"|static/[\w@/.-]+|api/(models|gpu)|models/[\w-]+/manifest\.json|blobs/[0-9a-f]{64}"
)
_POSTED = ("api/imports", "api/plans")


class User:
    """Finds controls as a person does, by role and label."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        self.requests = []  # of all the tabs and workers of its browser context
        self._hosts = set()
        self.status = page.locator("#run-status")
        self.answers = page.locator(".answer")
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._note_error)
        page.context.on("request", self._note_request)

    def _note_request(self, request):
        self.requests.append(request)

    def _note_error(self, message):
        if message.type in ("error", "warning") and "No available adapters" not in message.text:
            self.errors.append(message.text)

    def check_guards(self):
        """Nothing has failed in the console, and no request has gone to another host."""
        errors, self.errors = self.errors, []
        assert errors == []
        hosts = {urlsplit(request.url.removeprefix("blob:")).netloc for request in self.requests}
        assert hosts - {""} <= self._hosts

    def check_privacy(self, url):
        """The server at `url` has heard nothing but models' names and weight formats."""
        sent = [request for request in self.requests if not request.url.startswith("blob:")]
        assert f"{url}api/models" in {request.url for request in sent}  # the worker's are seen
        for request in sent:
            path = request.url.removeprefix(url)
            if request.method == "GET":
                assert _FETCHED.fullmatch(path)
            else:
                assert path in _POSTED
                assert all(key.startswith(("name", "quantize")) for key in request.post_data_json)

    def check_markup(self):
        """The tests put these tags into data, names and answers. The page itself has none."""
        assert self.page.locator("b, i, img:not(.brand img)").count() == 0

    def check_view(self):
        """axe finds nothing serious in either theme, and a phone need not scroll sideways."""
        page, size = self.page, self.page.viewport_size
        self.check_markup()
        assert serious_violations(page) == []
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 390, "height": 800})
        try:
            assert serious_violations(page) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        finally:
            page.emulate_media(color_scheme="light")
            page.set_viewport_size(size)

    def open(self, url):
        self._hosts.add(urlsplit(url).netloc)
        self.page.goto(url)
        failure = self.page.locator('#page-notice[data-level="error"]')
        expect(self.page.locator("#workspace:not([inert])").or_(failure)).to_be_visible()
        assert failure.all_inner_texts() == []
        return self

    def go(self, view, **params):
        """To #/VIEW?PARAMS. Returns the view."""
        query = f"?{urlencode(params)}" if params else ""
        self.page.evaluate("hash => { location.hash = hash; }", f"#/{view}{query}")
        shown = self.page.locator(f"#view-{view}")
        expect(shown).to_be_visible()
        return shown

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def file_dialog(self, control):
        """The one that pressing `control` opens."""
        with self.page.expect_file_chooser() as chooser:
            control.click()
        return chooser.value

    def download_from(self, control):
        """The download that pressing `control` starts."""
        with self.page.expect_download() as download:
            control.click()
        return download.value

    def pick(self, control, files):
        """Answers the file dialog that `control` opens with `files`, their text by name."""
        self.file_dialog(control).set_files(
            [
                {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
                for name, text in files.items()
            ]
        )

    def choose(self, rows, name="rows.jsonl"):
        """`rows` is the file's text, or a list of its JSON values."""
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        self.pick(self.page.locator("#data-pick"), {name: text})

    def setting(self, label):
        return self.page.locator("#view-new").get_by_label(label, exact=True)

    def set(self, settings):
        """Fills fields of New run, by label."""
        for label, value in settings.items():
            field = self.setting(label)
            if not field.is_visible():
                self.page.locator("details", has=self.page.get_by_label(label, exact=True)).locator(
                    "summary"
                ).click()
            field.fill(str(value))
            field.blur()

    def start_afresh(self):
        """New run with no data, and with the settings that it opens with."""
        view = self.go("new")
        self.button("Reset all").click()
        files = view.locator("#data-files li")
        while count := files.count():
            files.last.get_by_role("button", name="Remove").click()
            expect(files).to_have_count(count - 1)
        return view

    def press_train(self, label="Train"):
        """Follows the page to the new run, and returns its id."""
        self.button(label).click()
        expect(self.page).to_have_url(re.compile(r"#/run\?run="))
        run_id = self.page.url.rpartition("=")[2]
        expect(self.status).to_have_attribute("data-run", run_id)
        return run_id

    def train(self, rows=ROWS, name="rows.jsonl", steps=25):
        """Trains a run to its end, and returns its id."""
        self.start_afresh()
        self.choose(rows, name)
        self.set({"Steps": steps, "Learning rate": 0.02})
        run_id = self.press_train()
        self.wait_until_saved(steps)
        expect(self.status).to_have_text("Finished")
        return run_id

    def wait_until_saved(self, step):
        """In the Run view. Returns the saved step, which is `step` or later."""
        failure = self.page.locator("#run-error:visible")
        while (saved := self.saved_step()) < step:
            other_step = re.compile(rf"^Saved at step (?!{saved:,}$)")
            later = self.page.locator("#run-saved", has_text=other_step)
            expect(later.or_(failure).first).to_be_visible()
            assert failure.all_inner_texts() == []
        return saved

    def saved_step(self):
        text = self.page.locator("#run-saved").inner_text()
        return int(text.removeprefix("Saved at step ").replace(",", "") or 0)

    def ask(self, question):
        """In the open conversation, or else in the one that the Chat link leads to."""
        view = self.page.locator("#view-chat")
        if not view.is_visible():
            self.go("chat")
        expect(view.locator("#chat-n_predict")).to_be_attached()
        view.get_by_label("Message", exact=True).fill(question)
        self.page.keyboard.press("Enter")

    def download(self):
        """The newest adapter."""
        self.go("export").get_by_role("radio", name="Adapter PEFT").check()
        return self.download_from(self.button("Download adapter"))
