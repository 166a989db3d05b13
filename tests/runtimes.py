"""The real llama.cpp and Ollama, which tests/run installs. Neither is let onto the network."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

_ORACLES = Path(__file__).parents[1] / ".oracles"
_LLAMA_SERVER, _OLLAMA = _ORACLES / "llama.cpp/bin/llama-server", _ORACLES / "ollama/bin/ollama"
_TIMEOUT_SECONDS = 120


@contextmanager
def _serving(command, client, *, ready, work, environment=None):
    """Gives a function that posts JSON and returns the answer."""
    assert command[0].exists(), f"{command[0]} is missing: tests/run installs it"
    log = work / "log"

    def log_end():
        return log.read_text(errors="replace")[-1000:]

    def post(path, **content):
        response = client.post(path, json=content, timeout=_TIMEOUT_SECONDS)
        assert response.status_code == 200, f"{response.text}\n{log_end()}"
        return response.json()

    with log.open("w") as output, client:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while True:
                assert server.poll() is None, log_end()
                assert time.monotonic() < deadline
                with suppress(httpx2.TransportError):
                    if client.get(ready).status_code == 200:
                        break
                time.sleep(0.02)
            yield post
        finally:
            server.terminate()
            server.wait()


@contextmanager
def llama_server(model, *options):
    with TemporaryDirectory() as work:  # a socket's path has to be short
        address = f"{work}/llama.sock"
        command = [_LLAMA_SERVER, "--model", model, "--host", address, "--offline", *options]
        command += ["--device", "none", "--fit", "off", "--no-warmup", "--threads", "1"]
        command += ["--ctx-size", "256", "--parallel", "1", "--flash-attn", "off"]
        command += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
        transport = httpx2.HTTPTransport(uds=address)
        client = httpx2.Client(transport=transport, base_url="http://localhost", trust_env=False)
        with _serving(command, client, ready="/health", work=Path(work)) as post:
            yield post


def llama_greedy(post, ids, count, **more):
    """The tokens, and the log-probability of each."""
    options = {"temperature": 0, "n_predict": count, "n_probs": 1, "return_tokens": True}
    answer = post("/completion", prompt=ids, **options, **more)
    return answer["tokens"], [each["logprob"] for each in answer["completion_probabilities"]]


class Ollama:
    def __init__(self, post, environment):
        self._post, self._environment = post, environment

    def create(self, name, modelfile):
        command = [_OLLAMA, "create", name, "--file", modelfile]
        done = subprocess.run(command, env=self._environment, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr

    def show(self, name):
        return self._post("/api/show", model=name)

    def chat(self, name, messages, *, count=1, **more):
        options = {"temperature": 0, "num_predict": count, "num_ctx": 256, "num_thread": 1}
        return self._post(
            "/api/chat", model=name, messages=messages, stream=False, options=options, **more
        )

    def prompt(self, name, messages):
        debug = self.chat(name, messages, _debug_render_only=True)["_debug_info"]
        return debug["rendered_template"]


@contextmanager
def ollama_server(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_MAX_LOADED_MODELS": "1",
    }
    client = httpx2.Client(base_url=f"http://{address}", trust_env=False)
    with _serving(
        [_OLLAMA, "serve"], client, ready="/", work=home, environment=environment
    ) as post:
        yield Ollama(post, environment)
