import pytest

from portable.device_probes import message_of_fault, reads_in_order, subgroup_sizes


def test_reads_see_the_queue_as_it_stood_when_they_were_asked_for(host):
    copied, after, before = host.run(reads_in_order)
    assert before == bytes(range(16))
    assert after == bytes([*range(8), 9, 9, 9, 9, *range(12, 16)])
    assert copied == bytes(8) + bytes(range(4, 12))


def test_subgroups_are_used_only_if_shuffles_reach_the_expected_threads(host):
    opened, claimed = host.run(subgroup_sizes)
    assert 4 <= opened < 128
    assert claimed == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bad shader", "The GPU rejected work"),
        ("read and written", "The GPU rejected work"),
        ("huge buffer", "needs a GPU buffer of 1048576.00 GiB"),
    ],
)
def test_invalid_work_raises_and_leaves_the_device_usable(host, fault, message):
    raised, later_result = host.run(message_of_fault, fault)
    assert message in raised
    assert later_result == 2.5
