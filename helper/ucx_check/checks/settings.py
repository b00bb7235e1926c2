"""Reports the build's notes, the settings in force, and UCX's own warnings."""

import shlex
from typing import Dict, Iterator, Mapping

from ..bindings import MULTI_BUFFER
from ..facts import transports, ucx_log
from ..facts.link import Transfer
from ..facts.node import NodeFacts
from .finding import OK, WARN, Finding

# A site sets these on every node, also on one that lacks the transport.
TRANSPORT_OF_PREFIX = {
    **{name.upper(): name for name in ("ib", "rc", "dc", "ud", "srd", "cuda", "rocm")},
    **{name.upper(): name for name in ("cma", "knem", "xpmem", "mm", "posix", "sysv")},
    **{"RDMA": "ib", "GDR": "gdr_copy"},
}
MULTI_BUFFER_IS_ON = Finding(
    "dask settings",
    WARN,
    "Dask's `multi-buffer` is on. Over ucx://, any process without it crashes the scheduler.",
    f"Take it out of Dask's configuration ({MULTI_BUFFER}), and write the protocol tls+ucx://.",
)


def as_typed(settings: Mapping[str, str], separator: str = " ") -> str:
    return separator.join(f"{name}={shlex.quote(v)}" for name, v in sorted(settings.items()))


def variants(facts: NodeFacts) -> Iterator[Finding]:
    if facts.record and facts.record.variants:
        signs: Dict[object, str] = {True: "+", False: "~"}
        words = (
            signs[value] + name if value in signs else f"{name}={value}"
            for name, value in facts.record.variants.items()
        )
        yield Finding("variants", OK, " ".join([facts.binding.spack_package, *words]))


def build_notes(facts: NodeFacts) -> Iterator[Finding]:
    if facts.record:
        yield from (Finding("build", WARN, note) for note in facts.record.notes)


def environment(facts: NodeFacts) -> Iterator[Finding]:
    own = facts.loaded.settings if facts.loaded else {}
    for title, variables in (("environment", facts.environment), ("binding sets", own)):
        if variables:
            yield Finding(title, OK, as_typed(variables, "\n"))


def multi_buffer(facts: NodeFacts) -> Iterator[Finding]:
    if facts.environment.get(MULTI_BUFFER, "").strip().lower() == "true":
        yield MULTI_BUFFER_IS_ON


def config_files(facts: NodeFacts) -> Iterator[Finding]:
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
    elif "devices limit" in words:
        remedy = "Name fewer devices, in UCX_NET_DEVICES."
    elif words.startswith("unused"):
        remedy = f"Correct the name, or unset it. `{ucx_info} -c` lists those that UCX knows."
    else:
        remedy = f"Try without your UCX settings. `{ucx_info} -cf` explains each of them."
    return Finding("ucx says", WARN, words, remedy)


def ucx_warnings(facts: NodeFacts) -> Iterator[Finding]:
    if facts.ucx:
        yield from (_warning(words, facts.ucx.ucx_info) for words in facts.ucx.warnings)


def senders_warnings(sender: NodeFacts, moved: Transfer) -> Iterator[Finding]:
    """Yields the warnings that UCX printed only once it had opened its transports."""
    known, ucx_info = (
        (sender.ucx.warnings, sender.ucx.ucx_info) if sender.ucx else ([], "ucx_info")
    )

    def concerns_this_node(variable: str, guess: str) -> bool:
        family = TRANSPORT_OF_PREFIX.get(variable.split("_")[1])
        return bool(guess or not family or transports.matching(family, sender.usable))

    heard = (ucx_log.narrowed(words, concerns_this_node) for words in moved.warnings)
    for words in filter(None, heard):
        # That one is a failure, which `traffic` raises.
        if words not in known and "version is incompatible" not in words:
            yield _warning(words, ucx_info)
