"""What the build, the settings and UCX itself have to say."""

import shlex
from typing import Dict, Iterator

from ..facts import Facts, TransferFacts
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


def config_files(facts: Facts) -> Iterator[Finding]:
    for path, settings in facts.config_files.items():
        lines = [path]
        for name, value in settings.items():
            in_force = facts.source_of(name) == f"{name}={value} in {path}"
            lines.append(f"{name}={value}" if in_force else f"{name}={value} (overridden)")
        yield Finding("ucx.conf", OK, "\n  ".join(lines))


def _warning(words: str, ucx_info: str) -> Finding:
    if "not available" in words:
        variable = "UCX_TLS" if words.startswith("transport") else "UCX_NET_DEVICES"
        remedy = (
            f"UCX goes on without it. Take it out of {variable}, or run on a node that has it."
        )
    elif words.startswith("unused"):
        remedy = f"Correct the name, or unset it. `{ucx_info} -c` lists those that UCX knows."
    else:
        remedy = f"Try without your UCX settings. `{ucx_info} -cf` explains each of them."
    return Finding("ucx says", WARN, words, remedy)


def ucx_warnings(facts: Facts) -> Iterator[Finding]:
    if facts.ucx:
        yield from (_warning(words, facts.ucx.ucx_info) for words in facts.ucx.warnings)


def senders_warnings(facts: TransferFacts) -> Iterator[Finding]:
    """Some come only when UCX opens its transports."""
    known = [found.message for found in facts.sender.findings]
    for words in facts.transfer.warnings:
        # That one is a failure, which `identity` raises.
        if words not in known and "version is incompatible" not in words:
            yield _warning(words, facts.sender.ucx_info or "ucx_info")
