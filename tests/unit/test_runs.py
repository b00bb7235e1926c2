"""One verdict out of the facts of all tasks."""

import pytest
from ucx_check import checks, report
from ucx_check.facts.bench import BenchFacts
from ucx_check.facts.dask import Dask, DaskWorker, Stack
from ucx_check.facts.link import Echo, GpuEcho, Transfer
from ucx_check.facts.node import CudaDevices, Interface, Library, Loaded, NodeFacts, Ucx
from ucx_check.facts.run import Demands, LoneTask, RunFacts, Survey, TaskFacts

MOVED = Echo(Transfer("192.0.2.2", 100, 100, ["tcp/eth0"], None))
LIBRARIES = [Library(name, f"/ucx/lib{name}.so") for name in ("ucp", "uct")]


def task(host, echo=MOVED, version="1.19.0", **fields):
    loaded = Loaded(None, "/ucp/__init__.py", version, LIBRARIES, address="127.0.0.1")
    return TaskFacts(host, NodeFacts("ucp", host, loaded=loaded, **fields), echo)


def judged(*tasks, **more):
    facts = RunFacts(list(tasks), **{"survey": Survey(), **more})
    return report.document(facts, checks.judge(facts), None)


def messages(document, name):
    return [f"{f['verdict']}: {f['message']}" for f in document["findings"] if f["name"] == name]


def test_a_finding_names_its_hosts_unless_it_holds_for_all():
    tasks = [task(f"n{i}", ucx=Ucx(["tcp"], True, ["tcp/eth0"])) for i in range(10)]
    found = judged(*tasks, task("odd"))
    assert messages(found, "transport") == ["ok: tcp/eth0"] and found["notes"] == []
    assert messages(found, "built with") == ["ok: [n0, n1, n2, n3, n4, n5, n6, n7 and 2 more] tcp"]
    assert [node["task"] for node in found["nodes"]] == list(range(11))


def test_nodes_with_other_software_are_a_warning():
    found = judged(task("a"), task("b", version="1.20.1"))
    assert found["ok"] and "differ:\n  a: ucp None on UCX 1.19.0\n  b: " in found["notes"][0]


def test_a_task_that_sent_nothing_is_no_pass():
    found = judged(task("a", Echo()), task("b"))
    assert messages(found, "nodes") == ["fail: The task after a was not ready in time."]


def test_an_absentee_is_named_by_the_launchers_list_or_else_by_the_others():
    tasks = [task("a", None), TaskFacts()]
    assert "There is no word from b." in judged(*tasks, launched=["a", "b"])["problems"][0]
    assert "The others are on a." in judged(*tasks)["problems"][0]


def test_a_run_whose_first_task_measured_nothing_fails():
    found = judged(task("a"), task("b"), survey=None)
    assert messages(found, "links") == ["fail: a (task 0) did not finish its measurements."]


def test_a_node_without_the_required_gpu_is_named_once():
    tasks = [task("a"), task("a", cuda=CudaDevices(["H200"])), task("b"), task("b")]
    survey = Survey(gpu_echoes=[GpuEcho("a", "a", bytes=9, route="cuda_ipc")])
    found = judged(*tasks, demands=Demands(gpu=True), survey=survey)
    assert [text[:22] for text in messages(found, "gpu memory")] == [
        "ok: [a] 9 bytes echoed",
        "fail: [b] A GPU is req",
    ]
    assert [len(node["gpu_echoes"]) for node in found["nodes"]] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "demands, verdict",
    [(Demands(), "warn"), (Demands(["tcp"]), "fail"), (Demands(bandwidth=1), "fail")],
)
def test_a_requirement_fails_where_no_link_was_examined(demands, verdict):
    found = judged(task("a"), demands=demands, lone_task=LoneTask("PALS_RANKID"))
    assert messages(found, "nodes")[0].startswith(f"{verdict}: Only this node was checked. PALS")


@pytest.mark.parametrize(
    "rates, low",
    [
        ([25, 100], "n0: 25 Gbit/s"),
        ([100, 100, 10], "n2: 10 Gbit/s"),
        ([50, 100], ""),
        ([400, 100, 100], ""),
    ],
)
def test_a_port_at_a_quarter_of_the_others_rate_is_named(rates, low):
    tasks = [
        task(f"n{i}", port_rates={"eth0": r * 1e9 / 8, "idle": 1}) for i, r in enumerate(rates)
    ]
    expected = [f"warn: A port has trained far below the others' 100 Gbit/s: {low}"]
    assert messages(judged(*tasks), "links") == (expected if low else [])


def test_ipoib_with_an_address_on_some_nodes_only_names_the_others():
    bare = Interface("ib0", "", is_infiniband=True)
    tasks = [
        task("a", interfaces=[bare._replace(address="10.0.0.1")]),
        task("b", unaddressed=[bare]),
    ]
    assert "ib0 has an IPv4 address on a, but none on b." in judged(*tasks)["notes"][0]
    assert judged(*(task(host, unaddressed=[bare]) for host in "ab"))["notes"] == []


@pytest.mark.parametrize(
    "hosts, expected",
    [
        ("a", []),
        ("aa", ["warn: All 2 tasks ran on a, so no network was checked."]),
        ("ab", ["ok: 2 tasks on a, b"]),
    ],
)
def test_a_run_says_whether_it_has_checked_a_network(hosts, expected):
    assert messages(judged(*map(task, hosts)), "nodes") == expected


def test_a_run_that_moves_no_data_says_so():
    found = judged(task("a", Echo(), moves_data=False))
    assert messages(found, "transfer") == ["unknown: not tried"]


def test_a_required_transport_is_the_networks_or_else_the_nodes():
    by_shm = Echo(Transfer("192.0.2.2", 100, 0, ["cma/memory"], None))
    tcp = Demands(["tcp"])
    assert judged(task("a", by_shm), task("a"), task("b"), demands=tcp)["ok"]
    assert not judged(task("a"), task("a", by_shm), task("b"), demands=tcp)["ok"]
    assert not judged(task("a", by_shm), task("a"), demands=tcp)["ok"]


def test_tcp_to_the_next_node_fails_beside_an_active_port():
    found = judged(task("a", rdma_ports={"rxe0:1": "ACTIVE"}), task("b"))
    assert "[a] The data took tcp/eth0, though" in found["problems"][0]


@pytest.mark.parametrize("more", [{"dask": Dask()}, {"bench": BenchFacts(data_changed=True)}])
def test_a_nodes_failure_outlasts_the_findings_of_a_subcommand(more):
    broken = task("a", record_failure="x")
    assert not checks.has_right_ucx(broken.node) and checks.has_right_ucx(task("a").node)
    assert not checks.judge(RunFacts([broken], survey=Survey(**more))).passed


@pytest.mark.parametrize("fabric, warnings", [(None, ["rdma", "threads"]), ("EFA", ["threads"])])
def test_a_fabric_that_the_protocol_cannot_use_is_no_idle_port(fabric, warnings):
    node = task("a", rdma_ports={"efa_0:1": "ACTIVE"}, ucx=Ucx([], False, ["tcp/eth0"]))
    workers = [DaskWorker("tls+ucx://1", other_fabric=fabric)]
    found = judged(node, survey=Survey(dask=Dask(Stack("", "", "tls+ucx", "", {}), "s", workers)))
    assert [each["name"] for each in found["findings"] if each["verdict"] == "warn"] == warnings
