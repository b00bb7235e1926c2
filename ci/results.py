"""What each stage of each cell came to, as a table and as JUnit XML."""

import re
from pathlib import Path
from typing import Dict, NamedTuple, Sequence
from xml.etree import ElementTree

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
ELEMENTS = {FAILED: "failure", SKIPPED: "skipped"}
WHOLE_REPOSITORY = "(the repository)"
# Compilers colour their output, and XML 1.0 has no way to write such characters.
NOT_IN_XML = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Result(NamedTuple):
    cell: str
    stage: str
    outcome: str
    message: str
    seconds: float
    facts: Dict[str, str]


def table(results: Sequence[Result], stages: Sequence[str]) -> str:
    rows: Dict[str, Dict[str, str]] = {"cell": {stage: stage for stage in stages}}
    for result in results:
        rows.setdefault(result.cell or WHOLE_REPOSITORY, {})[result.stage] = result.outcome
    width = max(map(len, rows)) + 2
    return "\n".join(
        (cell.ljust(width) + "".join(row.get(stage, "-").ljust(11) for stage in stages)).rstrip()
        for cell, row in rows.items()
    )


def write_junit(results: Sequence[Result], title: str, path: Path) -> None:
    root = ElementTree.Element("testsuites")
    outcomes = [result.outcome for result in results]
    counts = {"failures": outcomes.count(FAILED), "skipped": outcomes.count(SKIPPED)}
    totals = {name: str(count) for name, count in {"tests": len(results), **counts}.items()}
    suite = ElementTree.SubElement(root, "testsuite", totals, name=title)
    for result in results:
        names = {"classname": result.cell or WHOLE_REPOSITORY, "name": result.stage}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.1f}")
        if result.facts:
            properties = ElementTree.SubElement(case, "properties")
            for name, value in result.facts.items():
                ElementTree.SubElement(properties, "property", name=name, value=str(value))
        if result.outcome in ELEMENTS:
            text = NOT_IN_XML.sub("", result.message)
            headline = text.partition("\n")[0]
            ElementTree.SubElement(case, ELEMENTS[result.outcome], message=headline).text = text
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
