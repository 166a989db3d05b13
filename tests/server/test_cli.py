"""The command's frame, `serve`, and progress."""

import signal
import socket
import subprocess
import sys
import threading
from subprocess import PIPE

import httpx2
import pytest
from filelock import FileLock
from starlette.responses import Response

from tunetab_server.cli import main
from tunetab_server.listening import Server
from tunetab_server.progress import Progress


def test_serve_is_the_default_command_and_ctrl_c_ends_it_quietly(folder, tunetab_home):
    command = [sys.executable, "-m", "tunetab_server", "--port=0", "--no-open", "--model", folder]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            models = httpx2.get(f"{url}api/models", trust_env=False, timeout=60).json()
            assert models[0]["name"] == str(folder)
            request = {"json": {"name": str(folder)}, "trust_env": False, "timeout": 60}
            with (
                FileLock(tunetab_home / "locks" / models[0]["key"]),  # keeps the import waiting
                httpx2.stream("POST", f"{url}api/imports", **request),
            ):
                server.send_signal(signal.SIGINT)
                assert server.communicate(timeout=60) == ("", "Ctrl-C stops it.\n")
        finally:
            server.kill()
    assert server.returncode == 0


def test_the_browser_is_opened_unless_that_is_declined(monkeypatch, capsys):
    opened, called = [], threading.Event()
    monkeypatch.setattr("webbrowser.open", lambda url: (opened.append(url), called.set()))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: None)
    assert main(["--port=0", "--no-open"]) == main(["--port=0"]) == 0
    assert called.wait(60)
    assert opened == capsys.readouterr().out.split()[-1:]


def test_a_busy_port_is_an_error_that_says_why(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--no-open", f"--port={port}"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith(f"tunetab: Port {port} is in use.")
    assert "the browser keeps your runs" in err


def test_a_port_can_be_used_again_at_once():
    port = 0
    for _ in range(2):
        with Server(Response("up"), port=port).in_background() as url:
            response = httpx2.get(url, trust_env=False, headers={"Connection": "close"})
        assert response.text == "up"
        port = response.url.port


def test_a_wrong_model_is_refused_before_serving(capsys, tmp_path):
    assert main(["--no-open", "--port=0", "--model", str(tmp_path / "absent")]) == 1
    assert "is neither a folder nor" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--port=65536"], ["--port=-1"], ["trian"]])
def test_bad_arguments_are_a_usage_error(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert arguments[0].removeprefix("--port=") in capsys.readouterr().err


def test_help_lists_the_commands(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert {"serve", "train", "data", "generate"} <= set(capsys.readouterr().out.split())


def test_progress_in_a_log_is_a_few_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    with Progress("Cached"), Progress("Training", unit="step") as progress:
        for step in range(1, 1001):
            progress(step, 1000, "loss 2")
    expected = "Training: step 1 of 1,000, loss 2\nTraining: step 1,000 of 1,000, loss 2\n"
    assert tuple(capsys.readouterr()) == ("", expected)


def test_progress_on_a_terminal_is_a_bar_that_is_cleared(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Progress("Importing") as progress:
        progress(5_000_000, 10_000_000)
    drawn = capsys.readouterr().err
    assert "Importing:  50%" in drawn
    assert drawn.endswith(" \r")
