"""A node's rank among the nodes of its machine decides which GPU it uses."""

import os

from dsbo_node.common.errors import InputError

LOCAL_RANK = "LOCAL_RANK"  # torchrun sets a variable of this name too.


def read_local_rank() -> int:
    rank = os.environ.get(LOCAL_RANK, "0")
    if not rank.isdecimal():
        raise InputError(f"{LOCAL_RANK} is '{rank}'; set it to a number from 0 up, or unset it")
    return int(rank)
