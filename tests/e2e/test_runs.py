"""The Run and Runs views, and what a run's data may never do."""

import re

from playwright.sync_api import expect

SECRET = "quince"
MARKUP = "<b>x</b>"
IMAGE = '<img src=x onerror="document.title=1">'


def test_a_run_is_followed_queued_behind_compared_and_kept_private(user):
    name = f"{SECRET} {IMAGE}"
    view = user.start_afresh()
    rows = [{"prompt": f"{SECRET} {MARKUP}{n}", "completion": MARKUP} for n in range(20)]
    user.choose(rows, f"{name}.jsonl")
    expect(view.locator("#preview mark")).to_contain_text(MARKUP)
    user.set({"Steps": 100_000, "Learning rate": 0.02, "Answer length": 6, "Sample every": 15})
    user.setting("Sampler").select_option("greedy")
    long = user.press_train()
    follow_live(user)

    user.button(f"Clone {name}").click()
    expect(user.setting("Steps")).to_have_value("100000")
    user.set({"Steps": 2, "Name": "second"})
    user.press_train("Add to queue")
    expect(user.status).to_have_text("Queued")
    expect(user.go("runs").locator("#queue-list a")).to_have_text([name, "second"])

    user.go("run", run=long)
    pause_resume_and_stop(user)
    user.check_view()
    compare_rename_and_delete(user, name)
    for place in ("run", "evaluate", "export"):
        expect(user.go(place, run=long).get_by_text("not in this browser")).to_be_visible()
    user.start_afresh()

    for request in user.requests:
        assert SECRET not in f"{request.url} {request.headers} {request.post_data}"


def follow_live(user):
    view = user.page.locator("#view-run")
    # The model has learnt to write markup, which must stay text.
    expect(view.locator('[data-kind="after"] .sample-text')).to_contain_text("<b>")
    expect(view.locator('[data-kind="before"]')).to_contain_text("Before training")
    expect(view.locator('[data-kind="expected"] .sample-text')).to_have_text(MARKUP)
    for figure in ("loss", "validation", "speed", "time", "memory"):
        expect(view.locator(f"#run-{figure}")).to_have_text(re.compile(r"^\d"))
    for curve in (r"Loss: Training from .*; Validation from", "Gradient norm: ", "Learning rate: "):
        expect(view.get_by_role("img", name=re.compile(rf"^{curve}.*at step \d"))).to_be_visible()
    expect(view.locator("#run-settings")).to_contain_text("Learning rate0.02")
    expect(user.page.locator("#live")).to_contain_text("0%")


def pause_resume_and_stop(user):
    page = user.page
    user.button("Pause").click()
    expect(user.status).to_have_text("Paused")
    paused_at = user.saved_step()
    expect(page.locator("#run-step")).to_have_text(f"{paused_at} / 100,000")
    expect(page.locator("#chart").get_by_role("img", name=f"at step {paused_at};")).to_be_visible()
    user.button("Resume").click()
    user.wait_until_saved(paused_at + 1)
    user.button("Stop and keep").click()
    expect(user.status).to_have_text("Stopped")

    step = user.saved_step() - 1
    page.get_by_role("link", name=f"Export: Step {step}").click()
    expect(page.locator("#view-export").get_by_label("Checkpoint", exact=True)).to_have_value(
        str(step)
    )
    page.go_back()


def compare_rename_and_delete(user, name):
    view = user.go("runs", compare="")
    rows = view.locator("#history-list li")
    expect(rows.first).to_contain_text("secondFinished")
    for each in (name, "second"):
        view.get_by_label(f"Compare {each}").check()
        expect(
            view.locator("#comparison th, .chart-legend").get_by_text(each).first
        ).to_be_visible()
    view.get_by_label("Curve to compare").select_option("Validation loss")
    expect(
        view.get_by_role("img", name=re.compile(r"^Validation loss: q.*; second"))
    ).to_be_visible()
    expect(view.locator("#comparison-settings tbody td")).to_have_text(["Steps", "100000", "2"])

    user.button("Rename second").click()
    user.page.keyboard.type(MARKUP)
    user.page.keyboard.press("Enter")
    expect(rows.first.get_by_role("link").first).to_have_text(MARKUP)
    user.check_view()

    before = rows.count()
    user.button(f"Delete {MARKUP}").click()
    user.page.keyboard.press("Enter")  # the dialog opens on Cancel
    for each in (MARKUP, name):
        user.button(f"Delete {each}").click()
        user.button("Delete").click()
        expect(user.button(f"Delete {each}")).to_be_hidden()
    expect(rows).to_have_count(before - 2)
    expect(view.locator("#history-title, #runs-title").locator("visible=true").last).to_be_focused()
