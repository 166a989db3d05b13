"""Both ways to install give a working page and a working `tunetab train`, far from the checkout."""

import json
import math
import os
import shutil
import subprocess
import sys
import venv
from urllib.parse import urlsplit

import pytest

from tiny_runs import ROWS, jsonl, save_tiny_chat_model


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def built_wheel(checkout, folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, checkout)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(checkout, folder):
    """A repository of the working tree as it is, which therefore lacks web/vendor."""
    listing = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=checkout)
    for name in listing.split("\0"):
        if (checkout / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Test", cwd=folder)
    assert not (folder / "web" / "vendor").exists()
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An empty virtual environment, so that only declared dependencies can be imported."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    for tool in ("git", "sh", "uname"):
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    return folder


@pytest.fixture(scope="module", params=[git_url, built_wheel])
def tunetab(request, environment, checkout, tmp_path_factory):
    """The installed command, and how to run it: elsewhere, with no Node on the PATH."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {
        "env": variables | {"PATH": str(environment / "bin")},
        "cwd": tmp_path_factory.mktemp("elsewhere"),
    }
    source = request.param(checkout, tmp_path_factory.mktemp("source"))
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    run(*pip, "uninstall", "--yes", "tunetab", **options)
    run(*pip, "install", "--no-compile", source, **options)
    return environment / "bin" / "tunetab", options


def test_the_page_starts_python_on_a_gpu_from_its_own_origin_alone(tunetab, page):
    from playwright.sync_api import expect

    command, options = tunetab
    hosts, failures = set(), []
    page.context.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    page.context.on("response", lambda response: response.status < 400 or failures.append(response))
    page.on("pageerror", lambda error: failures.append(error.message))
    serve = [command, "--port=0", "--no-open"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            page.goto(url)
            expect(page.locator("#workspace")).not_to_have_attribute("inert", "")
            assert page.locator("#gpu-badge").get_attribute("data-tone") in ("good", "warning")
        finally:
            server.terminate()
    assert (hosts, failures) == ({urlsplit(url).netloc}, [])


def test_train_writes_an_adapter(tunetab):
    command, options = tunetab
    folder = options["cwd"]
    save_tiny_chat_model(folder / "model")
    (folder / "data.jsonl").write_bytes(jsonl(ROWS[:1]))
    settings = ["--set=train.steps=2", "--set=train.batch_size=1", "--set=train.warmup_steps=0"]
    run(command, "train", "--model=model", "--data=data.jsonl", "--out=out", *settings, **options)

    metrics = (folder / "out" / "metrics.jsonl").read_text().splitlines()
    first, second = (json.loads(line)["loss"] for line in metrics)
    assert 0 < second < first < math.inf
    assert (folder / "out" / "adapter" / "adapter_model.safetensors").stat().st_size > 0
