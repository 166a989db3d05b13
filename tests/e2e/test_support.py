"""Browsers and storage that the page cannot work with."""

from playwright.sync_api import expect


def test_without_webgpu_the_page_says_what_to_do(new_user, page, tiny_url):
    def without_webgpu(route):
        original = route.fetch()
        hidden = "delete WorkerNavigator.prototype.gpu;\n"
        route.fulfill(response=original, body=hidden + original.text())

    # As in the containers that tend to lack WebGPU too.
    posix = '{ get: () => "en-US@posix" }'
    page.add_init_script(f'Object.defineProperty(Navigator.prototype, "language", {posix})')
    page.context.route("**/static/worker.js", without_webgpu)
    user = new_user(page).open(tiny_url)
    advice = page.get_by_role("region", name="Training needs WebGPU")
    expect(advice).to_contain_text("This browser has no WebGPU")
    expect(advice).to_contain_text("tunetab train")
    user.page.get_by_role("button", name="Café orders to JSON").click()
    expect(page.locator("#report-whole")).to_have_text("200")
    expect(user.button("Train")).to_be_disabled()
    expect(user.go("chat").get_by_text("This needs WebGPU")).to_be_visible()
    expect(user.button("Send")).to_be_disabled()


def test_on_plain_http_the_page_says_where_to_open_it(page, tiny_url):
    insecure = "http://tunetab.test/"

    def from_our_server(route):
        route.fulfill(response=page.request.get(route.request.url.replace(insecure, tiny_url)))

    page.context.route(f"{insecure}**", from_our_server)
    page.goto(insecure)
    expect(page.get_by_role("heading", name="Open this page on localhost")).to_be_visible()
    expect(page.locator("#workspace")).to_be_hidden()


def test_storage_of_a_newer_version_is_refused_untouched(page, tiny_url):
    opened = 'await (await import("/static/storage.js")).openStorage("tunetab-runs", 2, ["new"])'
    page.goto(f"{tiny_url}api/models")
    page.evaluate(f'async () => ({opened}).write([["new", "key", new ArrayBuffer(3)]])')

    page.goto(tiny_url)
    expect(page.locator("#page-notice")).to_contain_text("written by a newer Tunetab")
    assert page.evaluate(f'async () => (await ({opened}).read("new", "key")).byteLength') == 3
