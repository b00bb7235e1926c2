"""Writes the facts and their findings as JSON or as text. Nothing reads the report back."""

from dataclasses import asdict
from typing import Any, Dict, List, Optional, Sequence

from .checks import Verdict
from .checks.finding import FAIL, WARN, Finding, has_failed
from .facts.node import NodeFacts
from .facts.run import RunFacts, Survey

NAME_WIDTH, VERDICT_WIDTH = 15, 9
LEADS = "dask route"

Document = Dict[str, Any]


def _plain(facts: Any) -> Optional[Document]:
    return None if facts is None else asdict(facts)


def _texts(findings: Sequence[Finding], verdict: str) -> List[str]:
    chosen = (found for found in findings if found.verdict == verdict)
    return ["\n".join(filter(None, [found.message, found.remedy])) for found in chosen]


def _of_findings(findings: Sequence[Finding]) -> Document:
    return {
        "ok": not has_failed(findings),
        "findings": [asdict(found) for found in findings],
        "problems": _texts(findings, FAIL),
        "notes": _texts(findings, WARN),
    }


def _of_node(node: NodeFacts) -> Document:
    loaded, ucx, record = node.loaded, node.ucx, node.record
    return {
        "host": node.host,
        "binding": node.module,
        "binding_version": loaded and loaded.version,
        "binding_path": loaded and loaded.path,
        "binding_settings": loaded.settings if loaded else {},
        "built_against": record and asdict(record.ucx),
        "variants": (record and record.variants) or None,
        "ucx_version": loaded and loaded.ucx_version,
        "libraries": [library.path for library in loaded.libraries] if loaded else [],
        "default_address": loaded and loaded.address,
        "environment": node.environment,
        "config_files": node.config_files,
        "transports_built": ucx and ucx.built,
        "transports_usable": ucx and ucx.usable,
        "thread_support": ucx and ucx.thread_support,
        "ucx_info": ucx and ucx.ucx_info,
        "rdma_ports": node.rdma_ports,
        "port_rates": node.port_rates,
        "gpus": node.gpu_names,
        "pynvml": node.nvml.pynvml_files if node.nvml else [],
        "cuda": _plain(node.cuda),
    }


def _of_task(facts: RunFacts, rank: int, findings: Sequence[Finding]) -> Document:
    task, following = facts.link_from(rank)
    moved = task.echo and (task.echo.transfer or (task.echo.cure and task.echo.cure.transfer))
    transfer = _plain(moved)
    if transfer and len(facts.tasks) > 1:
        transfer["peer"] = following.host
    return {
        **_of_findings(findings),
        **_of_node(task.node or NodeFacts("ucp", task.host or "")),
        **({} if task.node else {"ok": False}),
        "transfer": transfer,
        "gpu_echoes": [asdict(echo) for echo in facts.gpu_echoes_of(rank)],
        "links": [],
        "nodes": None,
    }


def document(facts: RunFacts, verdict: Verdict, command: Optional[str]) -> Document:
    """Returns the output of --json. The keys that describe one node describe the first."""
    tasks = [_of_task(facts, rank, findings) for rank, findings in enumerate(verdict.of_tasks)]
    first = next((own for own, task in zip(tasks, facts.tasks) if task.node), tasks[0])
    survey = facts.survey or Survey()
    whole = {**first, **_of_findings(verdict.findings), "links": list(map(asdict, survey.links))}
    if len(tasks) > 1:
        whole["nodes"] = [{**task, "task": rank} for rank, task in enumerate(tasks)]
    if command:
        whole[command] = _plain(survey.dask or (survey.bench and survey.bench.results))
    return whole


def text(facts: RunFacts, verdict: Verdict) -> str:
    indent = "\n" + " " * (NAME_WIDTH + VERDICT_WIDTH)
    lines = []
    # Failures come last, since Spack 1.2 shows only the end of a build's log.
    for found in sorted(verdict.findings, key=lambda f: (f.verdict == FAIL, f.name != LEADS)):
        words = found.message + (f"\n-> {found.remedy}" if found.remedy else "")
        label = f"{found.name:{NAME_WIDTH}}{found.verdict:{VERDICT_WIDTH}}"
        lines.append(label + words.replace("\n", indent))
    # On several nodes, the findings carry the names.
    if len(facts.tasks) == 1 and facts.hosts:
        lines.append(f"{'host':{NAME_WIDTH}}{facts.hosts[0]}")
    return "\n".join([*lines, f"{'result':{NAME_WIDTH}}{'OK' if verdict.passed else 'FAILED'}"])
