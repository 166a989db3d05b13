"""Calls in a real Chromium, and every way in which the browser can fail them."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hosts import PORTABLE
from portable import tab_probes
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab_server.remote_tab import RemoteCallError, RemoteTab, TabLostError

PROBES = "portable.tab_probes"


def python(code):
    return [sys.executable, "-c", code]


def test_a_tab_answers_calls_survives_errors_and_reports_a_fatal_one(
    browser_config, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("tunetab_server.remote_tab.LONG_POLL_SECONDS", 0.01)
    with RemoteTab(browser_config.command(tmp_path), None, [PORTABLE], baseline=True) as tab:
        with pytest.raises(RemoteCallError, match=r"(?s)in divide_by_zero.*ZeroDivisionError"):
            tab.call(f"{PROBES}:divide_by_zero")
        with pytest.raises(RemoteCallError, match="No module named 'absent'"):
            tab.call("absent:function")
        with pytest.raises(TunetabError, match=r"^Too large\.$"):
            tab.call(f"{PROBES}:refuse")
        payload = os.urandom(3 << 20)
        assert tab.call(f"{PROBES}:reverse", payload) == payload[::-1]
        assert tuple(capsys.readouterr()) == ("out é", "err\n")
        assert int(tab.call(f"{PROBES}:describe_limits")) == 128 << 20

        with pytest.raises(TabLostError, match="tab stopped"):
            tab.call(f"{PROBES}:run_into_a_fatal_error", timeout=60)
        with pytest.raises(TabLostError, match="not running"):
            tab.call(f"{PROBES}:reverse")


def test_a_browser_that_dies_behind_a_launcher_ends_the_call(browser_config, tmp_path):
    pid_file = tmp_path / "pid"
    launcher = python(
        "import pathlib, subprocess, sys\n"
        "pathlib.Path(sys.argv[1]).write_text(str(subprocess.Popen(sys.argv[2:]).pid))"
    )
    command = [*launcher, str(pid_file), *browser_config.command(tmp_path / "profile")]
    with RemoteTab(command, None, [PORTABLE]) as tab:
        threading.Timer(0.2, os.kill, [int(pid_file.read_text()), signal.SIGKILL]).start()
        with pytest.raises(TabLostError, match="tab stopped"):
            tab.call(f"{PROBES}:never_return", timeout=60)


@pytest.mark.parametrize(
    ("command", "seconds", "message"),
    [
        (["no-such-browser"], 60, "'no-such-browser' could not be started"),
        (python("raise SystemExit('no display')"), 60, r"(?s)status 1.*no display"),
        (python("import time; time.sleep(600)"), 0.2, "did not open the page within 0.2 s"),
    ],
    ids=["missing", "exits", "silent"],
)
def test_a_browser_that_does_not_connect_is_an_error(command, seconds, message):
    with pytest.raises(TunetabError, match=message), RemoteTab(command, start_seconds=seconds):
        pass


def test_the_browser_does_not_outlive_a_killed_command():
    with socket.create_server(("127.0.0.1", 0)) as witness:
        witness.settimeout(60)
        browser = python(
            f"import socket; socket.create_connection({witness.getsockname()}).recv(1)"
        )
        starter = python(
            "import sys\n"
            "from tunetab_server.browser_process import BrowserProcess\n"
            "browser = BrowserProcess(sys.argv[1:], 'url')\n"
            "print(flush=True)\n"
            "input()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen([*starter, *browser], **pipes) as command,
            witness.accept()[0] as line,
        ):
            command.stdout.readline()
            command.kill()
            line.settimeout(60)
            assert line.recv(1) == b""  # the system closes a dead process's sockets


def test_the_call_routes_need_the_token():
    client = python(
        "import http.client, sys, urllib.parse\n"
        "url = urllib.parse.urlsplit(sys.argv[1])\n"
        "def status(token):\n"
        "    connection = http.client.HTTPConnection(url.netloc)\n"
        "    connection.request('GET', f'/remote/{token}/options')\n"
        "    return connection.getresponse().status\n"
        "sys.exit(f'{status(url.fragment)} {status(url.fragment[:-1])}')"
    )
    with pytest.raises(TabLostError, match="200 404"), RemoteTab(client):
        pass


def test_a_host_carries_models_in_and_exceptions_out(host, store, folder):
    model = store.open(folder)
    expected = asyncio.run(tab_probes.read_model(None, model))
    assert host.run(tab_probes.read_model, model) == expected
    with pytest.raises(OutOfMemoryError, match="Too large"):
        host.run(tab_probes.refuse, b"")


def test_the_libraries_without_a_wasm_wheel_work_in_the_tab(chromium):
    assert chromium.run(tab_probes.use_libraries) == "&lt;é&gt;"


def test_the_worker_cannot_reach_another_origin_or_run_text(chromium):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        stopped = chromium.run(tab_probes.try_to_leave, f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    assert (stopped, requests) == (["fetch", "eval"], [])
