"""What the build and the environment have to say."""

import shlex
from typing import Dict, Iterator

from ..facts import Facts
from ..report import OK, WARN, Finding


def variants(facts: Facts) -> Iterator[Finding]:
    if facts.record and facts.record.variants:
        signs: Dict[object, str] = {True: "+", False: "~"}
        words = (
            signs[value] + name if value in signs else f"{name}={value}"
            for name, value in facts.record.variants.items()
        )
        yield Finding("variants", OK, " ".join([facts.binding.spack_package, *words]))


def build_notes(facts: Facts) -> Iterator[Finding]:
    if facts.record:
        yield from (Finding("build", WARN, note) for note in facts.record.notes)


def environment(facts: Facts) -> Iterator[Finding]:
    if facts.environment:
        lines = (f"{name}={shlex.quote(value)}" for name, value in facts.environment.items())
        yield Finding("environment", OK, "\n".join(sorted(lines)))
