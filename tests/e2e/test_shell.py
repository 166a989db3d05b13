"""What stands around the views: their URLs, the keyboard and the theme."""

from playwright.sync_api import expect

VIEWS = ["New run", "Run", "Runs", "Chat", "Evaluate", "Export", "Device"]


def test_each_view_has_a_url_and_the_back_button_returns(user, tiny_url):
    page, links = user.page, user.page.get_by_role("navigation").get_by_role("link")
    user.go("device")
    expect(links).to_have_text(VIEWS)
    for link in links.all():
        link.press("Enter")
        expect(link).to_have_attribute("aria-current", "page")
        assert page.url.partition("?")[0] == tiny_url + link.get_attribute("href")
        expect(page.get_by_role("heading", level=1)).to_be_focused()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Export")
    page.goto(f"{tiny_url}#/nowhere?run=%")
    expect(page.get_by_role("heading", level=1)).to_have_text("New run")


def test_the_theme_can_differ_from_the_systems(user):
    root = user.page.locator("html")
    user.button("Dark theme").click()
    expect(root).to_have_css("color-scheme", "dark")
    user.button("Dark theme").click()
    expect(root).to_have_css("color-scheme", "light dark")


def test_a_checkpoint_opens_by_its_url(user, trained):
    view = user.go("export", run=trained, step=24)
    expect(view.get_by_label("Checkpoint", exact=True)).to_have_value("24")
    user.check_view()
