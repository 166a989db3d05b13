"""The Evaluate view, in the tab that has the `trained` run."""

import json

import openpyxl
from playwright.sync_api import expect

from page_rows import ROWS

MARKUP = "=1+1<b>x</b>"


def test_a_file_is_scored_filtered_and_downloaded(user, trained, tmp_path):
    view = user.go("evaluate", run=trained)
    system, _, answer = ROWS[0]["messages"]
    unseen = [
        [system, {"role": "user", "content": "cat"}, answer | {"content": MARKUP}],
        [system, {"role": "user", "content": "ran"}, answer],
    ]
    text = "".join(json.dumps(row) + "\n" for row in [ROWS[0], *({"messages": x} for x in unseen)])
    start = view.get_by_role("button", name="Evaluate", exact=True)
    view.get_by_label("Another file").check()
    view.get_by_label("Longest answer").fill("many")
    user.pick(start, {"<i>new.jsonl": text})
    expect(view.get_by_role("alert")).to_contain_text("Longest answer cannot be 'many'")
    view.get_by_label("Longest answer").fill("5")
    start.click()

    rows = view.locator("tbody tr")
    expect(view.get_by_text("2 rows of <i>new.jsonl")).to_be_visible()
    expect(view.get_by_text("It is in the training data too")).to_be_visible()
    expect(view.get_by_text("1 of 2 answers equal the expected text")).to_be_visible()
    expect(rows.last.locator("td").last).to_contain_text("the doorExact")
    user.check_view()
    view.get_by_label("Not exact").check()
    expect(rows.locator("td:nth-child(2)")).to_have_text([MARKUP])
    user.check_markup()

    download = user.download_from(user.button("Download spreadsheet"))
    download.save_as(path := tmp_path / download.suggested_filename)
    sheet = openpyxl.load_workbook(path).active
    assert (sheet["D2"].value, sheet["D2"].data_type, sheet["F3"].value) == (
        MARKUP,
        "s",
        "the door",
    )
    expect(start).to_be_enabled()
