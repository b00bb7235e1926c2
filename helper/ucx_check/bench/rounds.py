"""Runs the benchmark's rounds, each of which takes one sample of every row."""

import os
import platform
import time
from typing import Callable, Dict, List, NamedTuple, Sequence

from ..cluster import link_times
from ..cluster.coordinator import Coordinator
from ..facts.bench import FEWEST_ROUNDS, LIMIT, Bench, BenchFacts
from ..facts.link import CUDA, HOST
from ..link import gpu_echo, perftest
from ..link.transfer import LinkConfig, TransferFailure
from ..node.gather import Request
from . import network, results, tunings, workloads
from .samplers import BindingSampler, PerftestSampler, Sampler, Stage
from .tunings import DEFAULT, Tuning


class BenchOptions(NamedTuple):
    """The command line gives these options to the benchmark."""

    tries: Sequence[Dict[str, str]]
    most_rounds: int
    memory: str
    progress: Callable[[str], None]


def _run_rounds(
    found: BenchFacts, rows: List[Sampler], options: BenchOptions, deadline: float
) -> int:
    """Returns the number of whole rounds that ran. A row that fails is taken out of `rows`."""
    duration = 0.0
    for done in range(options.most_rounds):
        started = time.monotonic()
        if started + duration > deadline and done >= FEWEST_ROUNDS:
            return done
        # Every other round goes backwards, so that a drift favours no row.
        for row in rows[:: -1 if done % 2 else 1]:
            options.progress(
                f"round {done + 1} of at most {options.most_rounds}: {row.tuning.name}"
            )
            try:
                row.rounds.append(row.sample())
            except TransferFailure as failure:
                if time.monotonic() >= deadline:
                    return done
                found.failures[row.tuning.name] = str(failure)
                found.data_changed = failure.data_changed
                if row.tuning is DEFAULT or failure.data_changed:
                    return 0
                rows.remove(row)
        duration = time.monotonic() - started
    return options.most_rounds


def _stage(found: BenchFacts, coordinator: Coordinator, request: Request, memory: str) -> Stage:
    node, tuned = (
        coordinator.facts.nodes[0],
        tunings.tuned_variables(coordinator.facts.nodes[0].binding),
    )
    assert node.loaded
    # What the install's import sets still holds in the row `default`.
    found.left_out = [name for name in tuned if name in request.worker_environ]
    needed = coordinator.survey.gpu_echoes[0].settings if memory == CUDA else {}
    config = (
        LinkConfig.of(request, node)
        .changed({**dict.fromkeys(tuned), **needed})
        ._replace(yields=False)
    )
    if memory == CUDA and node.cuda:
        config = gpu_echo.config_on_gpu(config, node.cuda)
    peer, libucp = (
        network.first_peer(coordinator, memory, needed),
        node.loaded.named("ucp")[0].path,
    )
    address = peer.address if peer else coordinator.peer_addresses(0, 0)[0]
    return Stage(config, workloads.fitting(peer.speed if peer else None), libucp, address, peer)


def gather(options: BenchOptions, coordinator: Coordinator, request: Request) -> None:
    found = coordinator.survey.bench = BenchFacts()
    stage, cores = (
        _stage(found, coordinator, request, options.memory),
        len(os.sched_getaffinity(0)),
    )
    peer, nodes = stage.other_node, coordinator.facts.nodes
    found.has_one_core = not peer and cores < 2
    found.has_one_gpu = not peer and stage.config.listeners_memory != options.memory
    found.untimed_peer = peer.host if peer and not peer.speed else None
    if found.has_one_core or found.has_one_gpu or found.untimed_peer:
        return
    hosts = [nodes[0].host, peer.host] if peer else [nodes[0].host]
    found.core_share = min(
        link_times.core_shares(coordinator.dispatcher, nodes, set(hosts)).values()
    )
    safe = tunings.safe_tunings(stage.config.binding, not peer)
    tried = [Tuning(f"try-{number}", settings) for number, settings in enumerate(options.tries, 1)]
    choices = perftest.choices(stage.config.environ, options.memory == HOST and not peer)
    rows: List[Sampler] = [
        *(BindingSampler(tuning, stage) for tuning in [*safe, *tried]),
        *(PerftestSampler(Tuning(LIMIT, choice), stage) for choice in choices),
    ]
    rounds = _run_rounds(found, rows, options, request.deadline)
    options.progress("")
    if not rounds:
        return
    for row in rows:
        del row.rounds[rounds:]
    table, enough = results.rows(rows, stage.workloads), rounds >= FEWEST_ROUNDS
    safe = [row.tuning for row in rows if row.tuning in safe]
    found.results = Bench(
        machine=f"{cores} cores, {platform.machine()}",
        rounds=rounds,
        results=table,
        recommended=results.for_ping_pong(safe, table) if enough else None,
        recommended_for_many=results.for_many(safe, table) if enough else None,
        many_messages=stage.workloads.many[0][1],
        memory=options.memory,
        nodes=hosts,
    )
