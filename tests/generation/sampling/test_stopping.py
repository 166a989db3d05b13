import pytest

from tunetab.generation.stopping import StopFilter


@pytest.mark.parametrize(
    ("stops", "pieces", "shown", "found"),
    [
        (["END"], ["ok E", "ND x"], ["ok ", "", ""], "END"),
        (["END"], ["ok E", "Nough"], ["ok ", "ENough", ""], None),
        (["END"], ["ok EN"], ["ok ", "EN"], None),
        (["END"], ["EE", "N", "D", "more"], ["E", "", "", "", ""], "END"),
        (["aab"], ["aa", "a", "b"], ["", "a", "", ""], "aab"),
        (["later", "soon"], ["a soon later"], ["a ", ""], "soon"),
        ([], ["a", "b"], ["a", "b", ""], None),
    ],
)
def test_stop_strings(stops, pieces, shown, found):
    stop_filter = StopFilter(stops)
    assert [*map(stop_filter.push, pieces), stop_filter.flush()] == shown
    assert stop_filter.found == found
