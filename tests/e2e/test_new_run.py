"""The New run view on a tiny model: data, settings and the job file."""

import json
import re

import pytest
from playwright.sync_api import expect

from tunetab.training.job import read_job

ROW = {"prompt": "hello", "completion": "there"}
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of files) dataTransfer.items.add(new File([text], name));
    dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
}"""

STALL_ONE_READ = """() => {
    const { arrayBuffer } = Blob.prototype;
    Blob.prototype.arrayBuffer = () => {
        Object.assign(Blob.prototype, { arrayBuffer });
        return new Promise(() => {});
    };
}"""
TRY_TO_LEAVE = 'dispatchEvent(new Event("beforeunload", { cancelable: true }))'


@pytest.fixture
def view(user):
    yield user.start_afresh()
    user.start_afresh()


def test_a_software_gpu_is_named_and_an_example_gets_a_short_run(user, view):
    facts = view.locator("#plan-facts")
    expect(user.page.locator("#gpu-badge")).to_have_text("Software GPU")
    expect(user.button("Train")).to_be_disabled()
    user.check_view()
    user.page.get_by_role("button", name="Café orders to JSON").press("Enter")
    expect(facts).to_contain_text(re.compile(r"Examples196Held out for checking4Length20 steps"))
    expect(facts).to_contain_text(re.compile(r"GPU memory\d+ MiBTimeAbout \d"))
    user.button("Next example").click()
    expect(view.locator("#preview-place")).to_have_text("Line 2 · 2 of 200")
    user.button("Use full settings").click()
    expect(facts).to_contain_text("Examples180Held out for checking20Length135 steps, 3 epochs")
    expect(user.setting("Steps")).to_have_attribute("placeholder", "135")


def test_a_stalled_file_is_cancelled_and_a_malformed_one_refused_by_line(user, view):
    user.page.evaluate(STALL_ONE_READ)
    user.choose([ROW])
    view.locator("#upload-progress").get_by_role("button", name="Cancel").click()
    expect(view.locator("#upload-progress")).to_be_hidden()
    user.choose('{"prompt": "hello", "completion": "there"}\n{"prompt": oops}\n', "bad.jsonl")
    expect(view.locator("#data-notice")).to_contain_text("bad.jsonl, line 2")
    expect(user.button("Train")).to_be_disabled()
    expect(view.locator("#report")).to_be_hidden()
    user.choose("PK", "mine.tunetab")
    expect(view.locator("#upload-notice")).to_contain_text("Restore it under Device")


def test_dropped_files_are_reported_row_by_row(user, view):
    rows = [
        {"prompt": "the cat " * 40, "completion": "sat"},
        {"prompt": "hello", "completion": "the dog " * 40},
        ROW,
    ]
    user.set({"Max length": 32})
    files = {"a.jsonl": "\ufeff" + "\r\n".join(map(json.dumps, rows)), "b.md": "the cat sat\n" * 40}
    user.page.evaluate(DROP, list(map(list, files.items())))

    expect(view.locator(".data-name")).to_have_text(list(files))
    for fate in ("whole", "cut", "dropped"):
        expect(view.locator(f"#report-{fate}")).to_have_text("1")
    expect(view.locator("#report-notes li")).to_contain_text(["Line 1, dropped", "Line 2, cut"])
    user.button("Next example").click()
    expect(view.locator("#preview mark")).to_have_text("there<|im_end|>")
    user.button("b.md").click()
    expect(view.locator("#report-split")).to_have_text("1")
    user.set({"Max length": 400})
    expect(view.locator("#report-whole")).to_have_text("1")


def test_a_folder_brings_its_validation_file(user, view, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    for name in ("train.jsonl", "valid.jsonl", "photo.png"):
        (folder / name).write_text(json.dumps(ROW | {"prompt": name}))
    user.file_dialog(user.button("Folder")).set_files(folder)
    expect(view.locator(".data-name")).to_have_text(["mine", "mine/valid.jsonl"])
    expect(view.locator("#report-format")).to_contain_text("Not read in mine: photo.png")
    expect(view.locator("#plan-facts")).to_contain_text("Held out for checking1")


def test_pasted_cells_are_mapped_to_a_prompt_and_an_answer(user, view):
    assert user.page.evaluate(TRY_TO_LEAVE)
    user.button("Paste").click()
    view.get_by_role("textbox", name="Paste your data").fill("Heard\tSaid\nhello\t007\n")
    user.button("Use this data").click()
    expect(view.locator("#data-notice")).to_contain_text("Say which column is which")
    view.get_by_label("Column heard").select_option("Prompt")
    expect(view.locator("#columns-use")).to_be_visible()
    view.get_by_label("Column said").select_option("Answer")
    expect(view.locator("#preview mark")).to_have_text("007<|im_end|>")
    user.set({"System prompt": "yes"})
    expect(view.locator("#preview")).to_contain_text("system\nyes")
    assert not user.page.evaluate(TRY_TO_LEAVE)


def test_any_setting_is_found_checked_and_written_to_the_job(user, view):
    user.choose([ROW])
    user.set({"Rank": "-4"})
    expect(user.setting("Rank")).to_have_accessible_description(re.compile("Rank cannot be -4"))
    expect(user.button("Train")).to_be_disabled()
    user.setting("Rank").fill("4")
    expect(user.button("Train")).to_be_enabled()

    user.set({"Sample prompts": "one, two\nthree"})
    user.setting("Schedule").select_option("cosine")
    user.setting("Shuffle").uncheck()
    view.get_by_role("radio", name="Your own loss").check()
    user.button("Check the code").click()
    expect(view.locator("#objective-notice")).to_contain_text("FocalLoss loads")
    user.check_view()
    user.set({"Find a setting": "warm-up"})
    expect(view.locator("#setting-sections .field:visible label")).to_have_text(["Warm-up steps"])
    user.set({"Find a setting": ""})
    view.get_by_text("All settings").click()

    user.button("Job file").click()
    text = user.download_from(user.button("Download")).path().read_text()
    process = read_job(text.encode()).process
    assert (process.network.linear, process.sample.prompts) == (4, ("one, two", "three"))
    assert (process.train.lr_scheduler, process.train.shuffle) == ("cosine", False)

    # Somebody else's job, with other code.
    user.pick(user.button("Import…"), {"theirs.yaml": text.replace("FocalLoss", "Theirs")})
    expect(user.setting("Python of the objective")).to_have_value(re.compile("class Theirs"))
    expect(user.button("Train")).to_be_disabled()
    user.button("Allow this code to run").click()
    expect(user.button("Train")).to_be_enabled()


def test_the_catalogue_follows_the_format_and_the_memory_limit(user, view):
    card = view.locator(".choice", has_text="Qwen3.5-0.8B")
    card.click()
    expect(card).to_contain_text(re.compile(r"814 MB download · Q8_0[\d.]+ GiB GPU memory"))
    view.get_by_role("radio", name="Q4_K", exact=True).click()
    expect(card).to_contain_text("439 MB download · Q4_K")
    user.set({"GPU memory limit": 0.25})
    expect(view.locator("#plan-warnings")).to_contain_text("the limit is 256.0 MiB")

    user.set({"Hugging Face id": "<b>tiny</b>"})
    user.button("Look up").click()
    expect(view.locator("#lookup-notice")).to_contain_text("'<b>tiny</b>' is not a Hugging Face")

    view.get_by_role("radio", name="As stored").click()
    view.locator("#models .choice").first.click()
    user.set({"GPU memory limit": ""})
    expect(view.locator("#plan-warnings")).to_be_hidden()
