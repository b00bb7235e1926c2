"""Asks the protocol's own rules, which need Dask. Each prints its answer as JSON."""

import json
import resource
import sys
from pathlib import Path

from ucx_dask import limits, node, settings

MIB = 1 << 20


def transports(*values):
    ways = [(False, True), (False, False), (True, True)]
    return [[settings.safe_transports(value, *way) for way in ways] for value in values]


def on_node(name):
    node.RDMA_DEVICES = Path(name)
    node.this_node.cache_clear()


def obstacles(*pairs):
    def end(number, name):
        on_node(name)
        own = {"requires_encryption": False, "is_worker": True, "doubts_fabric": False}
        return node.End("", "", [], **{**node.surroundings(), "node": str(number)}, **own)

    def obstacle(pair):
        ends = [end(*each) for each in enumerate(pair.split())]
        cause = node.obstacle(*ends)
        assert cause == node.obstacle(*ends[::-1])
        return cause and "fault: " * cause.is_fault + cause.text

    return {pair: obstacle(pair) for pair in pairs}


def pinning(*cases):
    def of(memory, lockable):
        resource.getrlimit = lambda _: (max(-1, lockable * MIB), -1)
        return [each and each / MIB for each in limits.Pinning.of(memory * MIB)]

    on_node("up")
    return {case: of(*map(int, case.split())) for case in cases}


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
