"""DiffusionGemma's heads of 512, whose kernel takes a software adapter long to compile."""

from op_check import check_op
from portable.sequence_cases import widest_heads


def test_attention_takes_heads_of_512(host):
    check_op(host, "widest heads", "gpu", widest_heads)
