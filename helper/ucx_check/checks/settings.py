"""What the build and the environment have to say."""

import shlex
from typing import Iterator

from ..facts import Facts
from ..report import OK, WARN, Finding


def build_notes(facts: Facts) -> Iterator[Finding]:
    if facts.record:
        yield from (Finding("build", WARN, note) for note in facts.record.notes)


def environment(facts: Facts) -> Iterator[Finding]:
    if facts.environment:
        lines = (f"{name}={shlex.quote(value)}" for name, value in facts.environment.items())
        yield Finding("environment", OK, "\n".join(sorted(lines)))
