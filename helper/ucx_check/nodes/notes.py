"""What each task leaves at the meeting. Tasks of other releases read and write these too."""

from dataclasses import asdict, dataclass, field, fields
from typing import Dict, List, NamedTuple, Optional, Type

from ..addresses import to_try_within_host
from ..protocol import T, decode
from ..report import Finding, GpuEcho, LinkSpeed, Report, Transfer
from .meeting import Meeting

# The first release of the check stops at a key of a report that it does not know.
_KEYS = [key.name for key in fields(Report)]
LATER_KEYS = _KEYS[_KEYS.index("nodes") + 1 :]


@dataclass
class Door:
    """How to reach a task's listener. With no port, it has none."""

    host: str = ""
    addresses: List[str] = field(default_factory=list)
    port: int = 0
    secret: str = ""
    # Of the interface of each address.
    mtus: Dict[str, int] = field(default_factory=dict)
    # Whether the task follows cues, and its listener orders. The first release does neither.
    takes_orders: bool = False
    # Nodes with the same, as containers have, share their cores.
    boot_id: str = ""

    def ways_to(self, peer: "Door") -> List[str]:
        if peer.host == self.host:
            return to_try_within_host(peer.addresses)
        # A container bridge has the same address on every node.
        return [address for address in peer.addresses if address not in self.addresses]


@dataclass
class Node:
    report: Report
    listener: Door = field(default_factory=Door)


@dataclass
class Outcome:
    """Of the transfer to the next task. With neither a transfer nor an error, none was tried."""

    transfer: Optional[Transfer] = None
    error: Optional[str] = None
    # The sender's and the listener's, if they differ.
    mtus: Optional[List[int]] = None
    settings: Dict[str, str] = field(default_factory=dict)


@dataclass
class Survey:
    """What task 0 had the others measure, once all had echoed."""

    links: List[LinkSpeed] = field(default_factory=list)
    gpu_echoes: List[GpuEcho] = field(default_factory=list)
    # Those of `bench`.
    findings: List[Finding] = field(default_factory=list)
    # The ranks of the tasks that died or hung meanwhile.
    lost: List[int] = field(default_factory=list)


class Notes(NamedTuple):
    """A task's, each None unless it got that far."""

    host: Optional[str]
    report: Optional[Report]
    outcome: Optional[Outcome]


def post_host(meeting: Meeting, host: str) -> None:
    meeting.post(f"host.{meeting.task.rank}", host)


def post_node(meeting: Meeting, node: Node) -> None:
    # Other releases go by which keys there are.
    listener = asdict(node.listener) if node.listener.port else {}
    report = asdict(node.report)
    later = {key: report.pop(key) for key in LATER_KEYS}
    meeting.post(
        f"node.{meeting.task.rank}", {"report": report, "later": later, "listener": listener}
    )


def post_outcome(meeting: Meeting, outcome: Outcome) -> None:
    note = {key: value for key, value in asdict(outcome).items() if value is not None}
    meeting.post(f"outcome.{meeting.task.rank}", note)


def post_survey(meeting: Meeting, survey: Survey) -> None:
    meeting.post("survey", asdict(survey))


def has_joined(meeting: Meeting, rank: int) -> bool:
    return meeting.has(f"host.{rank}")


def has_finished(meeting: Meeting, rank: int) -> bool:
    return meeting.has(f"outcome.{rank}")


def _read(meeting: Meeting, kind: Type[T], name: str) -> Optional[T]:
    content = meeting.read(name)
    return None if content is None else decode(kind, content)


def survey_of(meeting: Meeting) -> Optional[Survey]:
    return _read(meeting, Survey, "survey")


def outcome_of(meeting: Meeting, rank: int) -> Optional[Outcome]:
    return _read(meeting, Outcome, f"outcome.{rank}")


def node_of(meeting: Meeting, rank: int) -> Optional[Node]:
    note = meeting.read(f"node.{rank}")
    if not isinstance(note, dict):
        return None
    return decode(Node, {**note, "report": {**note["report"], **note.get("later", {})}})


def of_task(meeting: Meeting, rank: int) -> Notes:
    node = node_of(meeting, rank)
    return Notes(
        _read(meeting, str, f"host.{rank}"),
        node.report if node else None,
        outcome_of(meeting, rank),
    )
