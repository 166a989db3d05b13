"""Times the samplers on a vocabulary of 248,320: sampling_benchmark.py native|chromium."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from browsers import CONFIG
from hosts import ChromiumHost, NativeHost
from portable.sampling_times import time_sampling
from tiny_tokenizer import save_tiny_tokenizer
from tunetab_server.store import ModelStore

if __name__ == "__main__":
    (name,) = sys.argv[1:]
    with tempfile.TemporaryDirectory() as home:
        tokenizer_json = (save_tiny_tokenizer(Path(home)) / "tokenizer.json").read_bytes()
        hosts = {
            "native": NativeHost,
            "chromium": lambda: ChromiumHost(CONFIG, ModelStore(Path(home))),
        }
        with closing(hosts[name]()) as host:
            times = host.run(time_sampling, tokenizer_json, 9)
    print("  least µs median µs")
    for what, (least, median) in times.items():
        print(f"{least:10,.0f}{median:10,.0f}  {what}")
