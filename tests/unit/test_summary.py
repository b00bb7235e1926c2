"""One report out of the tasks' notes, which may come from other releases."""

import json
from dataclasses import asdict

import pytest
from ucx_check.facts import Demands
from ucx_check.nodes import notes, summary
from ucx_check.nodes.launchers import Task
from ucx_check.nodes.meeting import Meeting
from ucx_check.nodes.notes import Door, Node, Notes, Outcome, Survey
from ucx_check.protocol import CudaDevices
from ucx_check.report import Finding, GpuEcho, Report, Transfer

MOVED = Outcome(Transfer("192.0.2.2", 100, 100, ["tcp/eth0"], None))
NO_DEMANDS, NOTHING_TIMED = Demands(), Survey()


def task(host, outcome=MOVED, *findings, **fields):
    report = Report(host=host, **{"ucx_version": "1.19.0", **fields})
    report.add(*findings)
    return Notes(host, report, outcome)


def combined(*tasks, nodes=(), demands=NO_DEMANDS, survey=NOTHING_TIMED):
    return summary.combine(summary.Run(list(tasks), nodes, "/shared", survey=survey), demands)


def messages(report, name):
    return [f"{f.verdict}: {f.message}" for f in report.findings if f.name == name]


def test_a_finding_names_its_hosts_unless_it_holds_for_all():
    everywhere, somewhere = Finding("a", "ok", "fine"), Finding("b", "ok", "too")
    tasks = [task(f"n{i}", MOVED, everywhere, somewhere) for i in range(10)]
    report = combined(*tasks, task("odd", MOVED, everywhere))
    assert messages(report, "a") == ["ok: fine"]
    assert messages(report, "b") == ["ok: [n0, n1, n2, n3, n4, n5, n6, n7 and 2 more] too"]
    assert [node.task for node in report.nodes] == list(range(11))


def test_nodes_with_other_software_are_a_warning():
    report = combined(task("a"), task("b", ucx_version="1.20.1"))
    assert report.ok and "The nodes differ:\n  a: ucp None on UCX 1.19.0\n  b: " in report.notes[0]


def test_a_task_that_sent_nothing_is_no_pass():
    report = combined(task("a", Outcome()), task("b"))
    assert messages(report, "nodes") == ["fail: The task after a was not ready in time."]


def test_an_absentee_is_named_by_the_launchers_list_or_else_by_the_others():
    tasks = [task("a", None), Notes(None, None, None)]
    assert "There is no word from b." in combined(*tasks, nodes=["a", "b"]).problems[0]
    assert "The others are on a." in combined(*tasks).problems[0]


@pytest.mark.parametrize(
    "demands, verdict",
    [(Demands(), "warn"), (Demands(bandwidth=1), "fail"), (Demands(gpu=True), "fail")],
)
def test_a_run_whose_first_task_measured_nothing_is_no_silent_pass(demands, verdict):
    report = combined(task("a"), task("b"), demands=demands, survey=None)
    assert messages(report, "links") == [f"{verdict}: a (task 0) did not finish timing the links."]


def test_a_node_without_the_required_gpu_is_named_once():
    tasks = [task("a"), task("a", cuda=CudaDevices(["H200"])), task("b"), task("b")]
    echo = GpuEcho("a", "a", bytes=9, route="cuda_ipc")
    report = combined(*tasks, demands=Demands(gpu=True), survey=Survey(gpu_echoes=[echo]))
    assert [text[:22] for text in messages(report, "gpu memory")] == [
        "ok: [a] 9 bytes echoed",
        "fail: [b] A GPU is req",
    ]
    assert [node.gpu_echoes for node in report.nodes] == [[], [echo], [], []]


@pytest.fixture
def meeting(tmp_path):
    meeting = Meeting(tmp_path, Task(0, 1, "run", []))
    meeting.join(0)
    return meeting


def with_unknown_keys(value):
    """In every object that is a record. The others are mappings, which take any key."""
    if isinstance(value, list):
        return [with_unknown_keys(item) for item in value]
    if not isinstance(value, dict) or not value:
        return value
    return {"new": {"deep": [1]}, **{key: with_unknown_keys(item) for key, item in value.items()}}


def test_notes_are_read_even_when_they_hold_unknown_keys(meeting):
    own = task("a", MOVED, Finding("binding", "warn", "text", "remedy"))
    notes.post_host(meeting, "a")
    notes.post_node(meeting, Node(own.report, Door("a", ["192.0.2.1"], 7, "secret")))
    notes.post_outcome(meeting, MOVED)
    for name in ("node.0", "outcome.0"):
        meeting.post(name, with_unknown_keys(meeting.read(name)))
    assert json.dumps(meeting.read("node.0")).count('"new"') == 5
    assert notes.of_task(meeting, 0) == own
    assert notes.node_of(meeting, 0).listener == Door("a", ["192.0.2.1"], 7, "secret")


def test_a_report_that_lacks_later_keys_is_read(meeting):
    meeting.post("node.0", {"report": {"ok": False, "host": "a"}, "listener": {}})
    assert notes.node_of(meeting, 0) == Node(Report(ok=False, host="a"), Door())


def test_only_what_happened_has_a_key_since_the_released_check_goes_by_keys(meeting):
    notes.post_node(meeting, Node(Report(), Door("a", ["192.0.2.1"])))
    notes.post_outcome(meeting, MOVED)
    note = meeting.read("node.0")
    assert note["listener"] == {} and list(note["report"])[-1] == "nodes"
    assert {**note["report"], **note["later"]} == asdict(Report())
    assert set(meeting.read("outcome.0")) == {"transfer", "settings"}
