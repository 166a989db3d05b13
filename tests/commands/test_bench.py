import json
import shlex

import pytest

SETTINGS = ["batch_size=3", "length=12", "min_length=4", "rank=4", "steps=2"]


@pytest.mark.parametrize("in_browser", [False, True])
def test_it_trains_and_reports(tunetab, chat_model, browser_config, tmp_path, in_browser):
    browser = ["--browser", shlex.join(browser_config.command(tmp_path / "profile"))] * in_browser
    result = tunetab(
        "bench", "--model", chat_model, "--json", "--profile", *browser, settings=SETTINGS
    )
    report = json.loads(result.out)
    training = report["training"]
    assert report["random_weights"] == in_browser
    assert training["losses"] == sorted(training["losses"], reverse=True)
    assert training["gpu_bytes"] > report["weight_bytes"]
    counts = {kernel["kernel"]: kernel["dispatches"] for kernel in training["kernels"]}
    # For each of two layers: seven B matrices, and four stacks of A.
    assert counts["product/low_rank_gradient"] == 22


@pytest.mark.parametrize(
    ("setting", "message"),
    [("lenght=3", "length"), ("dtype=f16", "needs WebGPU's subgroup matrices")],
)
def test_a_bad_setting_is_refused(tunetab, chat_model, setting, message):
    result = tunetab("bench", "--model", chat_model, settings=[setting])
    assert result.status != 0
    assert message in result.err
