"""Above 2 GiB, WebAssembly hands addresses to JavaScript as negative numbers."""

from contextlib import closing

import numpy as np
import pytest

from hosts import ChromiumHost
from portable.high_heap import check_as_in_another_page, copies
from portable.training import train
from tiny_models import save_tiny_model
from tiny_runs import random_lora
from tunetab.errors import DeviceError
from tunetab.models.config import read_config
from tunetab.training.packing import Sample


def test_a_tab_trains_alike_above_2_gib_and_another_page_refuses(browser_config, store, tmp_path):
    source, ids = store.open(save_tiny_model(tmp_path)), np.arange(9)
    weights = random_lora(read_config(source.manifest.config))
    job = source, weights, [[[Sample.from_labels(ids, ids)]]], {"max_length": 16}
    # A tab of its own, since a heap never shrinks.
    with closing(ChromiumHost(browser_config, store)) as tab:
        *_, below = tab.run(train, *job)
        assert [given == copied for given, copied in tab.run(copies)] == [True] * 3
        *_, above = tab.run(train, *job)
        np.testing.assert_equal(above.pairs, below.pairs)
        with pytest.raises(DeviceError, match="has passed 2 GiB"):
            tab.run(check_as_in_another_page)
