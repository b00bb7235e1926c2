"""What each task leaves in the mailbox."""

from dataclasses import asdict, dataclass
from typing import Optional, Type

from .. import __version__
from ..facts.codec import T, decode
from ..facts.link import Echo
from ..facts.node import NodeFacts
from ..facts.run import Survey, TaskFacts
from ..link.transfer import Socket
from .mailbox import Mailbox


@dataclass
class Node:
    facts: NodeFacts
    # Of its listener, if it has one.
    socket: Optional[Socket]


def post_host(mailbox: Mailbox, host: str) -> None:
    # Every release writes the second, and only that is read of another's.
    mailbox.post(f"release-{__version__}.{mailbox.task.rank}", True)
    mailbox.post(f"host.{mailbox.task.rank}", host)


def post_node(mailbox: Mailbox, node: Node) -> None:
    mailbox.post(f"facts.{mailbox.task.rank}", asdict(node))


def post_echo(mailbox: Mailbox, rank: int, echo: Echo) -> None:
    mailbox.post(f"echo.{rank}", asdict(echo))


def post_survey(mailbox: Mailbox, survey: Survey) -> None:
    mailbox.post("survey", asdict(survey))


def has_joined(mailbox: Mailbox, rank: int) -> bool:
    return mailbox.has(f"host.{rank}")


def is_foreign(mailbox: Mailbox, rank: int) -> bool:
    return has_joined(mailbox, rank) and not mailbox.has(f"release-{__version__}.{rank}")


def has_finished(mailbox: Mailbox, rank: int) -> bool:
    return mailbox.has(f"echo.{rank}") or is_foreign(mailbox, rank)


def _read(mailbox: Mailbox, kind: Type[T], name: str) -> Optional[T]:
    content = mailbox.read(name)
    return None if content is None else decode(kind, content)


def survey_of(mailbox: Mailbox) -> Optional[Survey]:
    return None if is_foreign(mailbox, 0) else _read(mailbox, Survey, "survey")


def node_of(mailbox: Mailbox, rank: int) -> Optional[Node]:
    return None if is_foreign(mailbox, rank) else _read(mailbox, Node, f"facts.{rank}")


def of_task(mailbox: Mailbox, rank: int) -> TaskFacts:
    host, node = _read(mailbox, str, f"host.{rank}"), node_of(mailbox, rank)
    if is_foreign(mailbox, rank):
        return TaskFacts(host, is_foreign=True)
    return TaskFacts(host, node.facts if node else None, _read(mailbox, Echo, f"echo.{rank}"))
