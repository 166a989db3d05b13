"""The real `tunetab` command, and a user's hands on its page."""

from contextlib import closing

import pytest

from browsers import launched_browser
from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer
from tokenizer_families import published_template

pytest.register_assert_rewrite("page_user")
from page_user import User  # noqa: E402


@pytest.fixture(scope="package")
def tiny_url(serve, tmp_path_factory):
    """It offers two models. The second has a template with a switch for thinking."""
    folder = tmp_path_factory.mktemp("model")
    tiny, thinker = (save_tiny_tokenizer(save_tiny_model(folder / x)) for x in ("tiny", "thinker"))
    template = published_template("qwen3_5_nothink")
    (thinker / "chat_template.jinja").write_text(template, encoding="utf-8")
    with serve("--model", tiny, "--model", thinker) as url:
        yield url


@pytest.fixture(scope="package")
def browser():
    """Until the last test here, during which `asyncio.run` fails on the main thread."""
    with launched_browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def shared_user(browser, browser_config, tiny_url):
    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * browser_config.PAGE_TIMEOUT_SECONDS)
        yield User(context.new_page()).open(tiny_url)


@pytest.fixture
def user(shared_user, tiny_url):
    """In one tab for all tests, since Python takes seconds to start and a device to compile.

    It has whatever runs earlier tests made. Leave it with the GPU free.
    """
    yield shared_user
    shared_user.page.context.unroute_all()
    shared_user.page.set_viewport_size({"width": 1280, "height": 720})
    shared_user.check_guards()
    shared_user.check_privacy(tiny_url)
    shared_user.check_markup()


@pytest.fixture(scope="package")
def trained(shared_user):
    """The id of a finished run in `user`'s tab, on page_user.ROWS. Its name holds markup."""
    return shared_user.train(name="<b>rows.jsonl")


@pytest.fixture
def new_user():
    """Makes the user of a page of the test's own, under the same guards."""
    users = []

    def make(page):
        users.append(User(page))
        return users[-1]

    yield make
    for user in users:
        user.check_guards()
