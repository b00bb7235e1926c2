"""`ucx-py-check bench`, after a check of one node or of several."""

from dataclasses import replace
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from ..diagnosis import Request
from ..nodes.cues import Conductor
from ..nodes.notes import Node
from ..report import FAIL, Finding, LinkSpeed, Report
from . import network, output, rounds
from .results import Bench


class Benchmark:
    def __init__(self, request: Request, wishes: rounds.Wishes) -> None:
        self._request, self._wishes = request, wishes
        self.results: Optional[Bench] = None

    def on_this_node(self, report: Report) -> None:
        self.results = rounds.run(report, self._request, self._wishes)

    def in_a_run(
        self, conductor: Conductor, nodes: Sequence[Node], links: Dict[int, LinkSpeed]
    ) -> List[Finding]:
        """On task 0."""
        report = replace(nodes[0].report, findings=[], problems=[], notes=[])
        peer = network.first_peer(conductor, nodes, links, self._wishes.memory)
        if peer and not peer.speed:
            message = f"The link to {peer.host} could not be timed."
            return [Finding("bench", FAIL, message, "See the finding `links`.")]
        request = self._request._replace(deadline=conductor.deadline)
        self.results = rounds.run(report, request, self._wishes, peer)
        return report.findings

    def plot(self, report: Report, path: Optional[Path]) -> None:
        try:
            if path and self.results:
                output.plot(report, self.results, path)
        except OSError as error:
            message = f"Cannot write {path}: {error.strerror}."
            report.add(Finding("plot", FAIL, message, "Give --plot another path."))
