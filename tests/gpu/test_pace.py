import pytest

from tunetab.gpu.pace import Pace


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def _work(pace, clock, operations, seconds):
    pace.submitted(operations)
    arrived = pace.reading()
    clock.now += seconds
    arrived(None)


def test_one_prefill_tells_a_fast_gpu_from_a_slow_one(clock):
    fast, slow = Pace(clock), Pace(clock)
    clock.now = 100
    _work(fast, clock, 5e11, 0.025)
    _work(slow, clock, 5e11, 10)
    assert fast.submission_work == pytest.approx(1e12)
    assert slow.submission_work == pytest.approx(2.5e9)


def test_decoded_tokens_and_idle_time_do_not_count(clock):
    pace = Pace(clock)
    _work(pace, clock, 5e11, 0.025)
    _work(pace, clock, 1e9, 0.002)
    assert pace.submission_work == pytest.approx(1e12)
    clock.now += 60
    _work(pace, clock, 2e12, 0.1)
    assert pace.submission_work == pytest.approx(1e12)


def test_two_results_collected_together_do_not_look_instant(clock):
    pace = Pace(clock)
    arrivals = []
    for _ in range(2):
        pace.submitted(1e11)
        arrivals.append(pace.reading())
    clock.now += 2
    for arrived in arrivals:
        arrived(None)
    assert pace.submission_work == pytest.approx(4 * 0.05 * 5e10)
