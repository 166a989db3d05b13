"""The Device view, in the tab that has the `trained` run."""

import json

import pytest
from playwright.sync_api import expect

# What the server would say of a card: no test machine has one.
CARD = {
    "index": 0,
    "name": "<b>Card</b>",
    "driverVersion": "580.1",
    "temperature": None,
    "utilization": {"gpu": 37, "memory": 5},
    "memory": {"total": 8192, "free": 6144, "used": 2048},
    "power": {"draw": 71.5, "limit": None},
    "clocks": {"graphics": 1500, "memory": 7000},
}


def test_the_gpu_and_the_storage_are_shown_and_freed(user, trained):
    page = user.page
    user.go("chat", run=trained).get_by_label("Longest answer").fill("1")
    user.ask("cat")
    expect(user.answers.last).to_have_attribute("aria-busy", "false")
    view = user.go("device")
    expect(view.get_by_text("tiny stays loaded")).to_be_visible()
    expect(view.locator("#gpu-figures dd")).not_to_have_text("0 MiB")
    user.button("Free GPU memory").click()
    expect(view.locator("#gpu-figures dd")).to_have_text("0 MiB")
    view.get_by_text("Features and limits").click()
    expect(view.get_by_role("row", name="Largest binding")).to_contain_text("128 MiB")

    expect(view.locator("#server-gpus-note")).to_contain_text("NVIDIA")
    status = {"hasNvidiaSmi": True, "gpus": [CARD]}
    page.context.route("**/api/gpu", lambda route: route.fulfill(json=status))
    expect(view.get_by_role("heading", name=CARD["name"])).to_be_visible()
    figures = ["2.00 GiB of 8.00 GiB", "37%", "72 W", "1,500 MHz", "580.1"]
    expect(view.locator("#server-gpus dd")).to_have_text(figures)

    user.button("Ask to keep it").click()
    granted = page.evaluate("navigator.storage.persist()")
    expect(view.locator("#storage-persistence")).to_contain_text(
        "Protected" if granted else "declined"
    )
    stored = view.locator(f'#stored-runs li:has([href$="{trained}"])')
    expect(stored).to_contain_text("checkpoints")
    backup = user.download_from(stored.get_by_role("button", name="Back up"))
    user.file_dialog(user.button("Restore a run")).set_files(backup.path())
    expect(view.get_by_text("Restored as <b>rows (")).to_be_visible()
    user.check_view()
    view.get_by_role("button", name="Delete the model tiny (BF16)").click()
    user.button("Delete").click()
    expect(view.get_by_role("button", name="Delete the model tiny (BF16)")).to_have_count(0)


def test_the_benchmarks_result_can_be_copied(user):
    page, view = user.page, user.go("device")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    expect(view.get_by_text("The weights are random")).to_be_visible()
    expect(view.get_by_text("the benchmark will be slow")).to_be_visible()
    user.button("Run benchmark").click()
    user.button("Copy as JSON").click()
    expect(page.get_by_text("Copied.")).to_be_visible()

    report = json.loads(page.evaluate("navigator.clipboard.readText()"))
    shown = float(view.locator("#benchmark-figures dd").first.inner_text().replace(",", ""))
    assert shown == pytest.approx(report["training"]["tokens_per_second"], abs=0.5)
    expect(view.locator("#gpu-name")).to_have_text(report["adapter"]["name"])
    kernels = [timed["kernel"] for timed in report["training"]["kernels"]]
    assert kernels
    view.get_by_text("Time by kernel").click()
    expect(view.locator("#benchmark-profiles td:first-child")).to_have_text(kernels)
