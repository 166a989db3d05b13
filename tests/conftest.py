"""Fixtures for the whole suite. Whatever is heavy or optional is imported when it is first used."""

import signal
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from browsers import CONFIG, launched_browser
from hosts import ChromiumHost, NativeHost
from servers import served
from tunetab_server.store import ModelStore

CHECKOUT = Path(__file__).parents[1]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="run the tests of tests/reliability at full length"
    )


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module stays in one process for its fixtures' sake, and so do the tests of the page."""
    for item in items:
        place = item.path.relative_to(CHECKOUT / "tests").with_suffix("").parts
        item.add_marker(pytest.mark.xdist_group("e2e" if place[0] == "e2e" else ".".join(place)))


@pytest.fixture(scope="session")
def at_full_length(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="session", autouse=True)
def tunetab_home(tmp_path_factory):
    """Keeps every test, and every command that one starts, out of the user's own store."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNETAB_HOME", str(home))
        yield home


@pytest.fixture(scope="session")
def store(tunetab_home):
    return ModelStore(tunetab_home)


@pytest.fixture(scope="session")
def smollm2():
    """The folder of the real model, downloaded once into the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local stand-in for the Hugging Face Hub, with an empty download cache."""
    from huggingface_hub import HfApi, constants, hf_hub_url

    from mock_hub import MockHub

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("tunetab_server.importing.hub.RETRY_PAUSES_SECONDS", (0, 0))
    with MockHub() as hub:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        # If the library stops reading these settings, no test may reach the real Hub.
        assert HfApi().endpoint == hub.url
        assert hf_hub_url("someone/tiny", "config.json").startswith(hub.url)
        yield hub


@pytest.fixture
def hub_account(hub, monkeypatch):
    """That stand-in, signed in to. Its `uploads` are what has been pushed."""
    from huggingface_hub import constants

    from mock_hub import TOKEN

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    return hub


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """`with serve(*options) as url`, from an empty store. The Hub is only its local cache."""

    def running(*options):
        installed = [Path(sysconfig.get_path("scripts"), "tunetab")]
        home = str(tmp_path_factory.mktemp("home"))
        return served(*options, program=installed, TUNETAB_HOME=home, HF_HUB_OFFLINE="1")

    return running


@pytest.fixture(scope="session")
def browser_config():
    return CONFIG


@pytest.fixture(scope="session")
def native():
    with closing(NativeHost()) as host:
        yield host


@pytest.fixture(scope="session")
def chromium(browser_config, tunetab_home):
    with closing(ChromiumHost(browser_config, ModelStore(tunetab_home))) as host:
        yield host


@pytest.fixture(scope="session", params=["native", "chromium"])
def host(request):
    """`host.run(function, *args)` awaits `function(device, *args)`, a function of portable/."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: `asyncio.run` fails on the main thread while Playwright is open."""
    with launched_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, browser_config):
    """A tab with empty storage."""
    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * browser_config.PAGE_TIMEOUT_SECONDS)
        yield context.new_page()
