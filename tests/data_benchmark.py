"""Times a data file's way to examples in Chromium: data_benchmark.py MODEL_FOLDER FILE."""

import runpy
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from hosts import ChromiumHost
from portable.text_pipeline import time_reading
from tunetab.text.chat_settings import FILE_NAMES
from tunetab_server.store import ModelStore

if __name__ == "__main__":
    folder, data_file = map(Path, sys.argv[1:])
    files = {name: (folder / name).read_bytes() for name in FILE_NAMES if (folder / name).exists()}
    config = runpy.run_path(str(Path(__file__).parents[1] / "playwright.config.py"))
    with (
        tempfile.TemporaryDirectory() as home,
        closing(ChromiumHost(SimpleNamespace(**config), ModelStore(Path(home)))) as host,
    ):
        loading, reading, summary = host.run(time_reading, files, data_file.read_bytes())
    print(f"{summary}\nThe tokenizer loaded in {loading:.1f} s; the rows took {reading:.1f} s.")
