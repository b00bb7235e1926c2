"""Reports UCX's plug-ins that do not load, or that are gone since the build."""

import re
from typing import Dict, Iterator, List

from ..facts.node import NodeFacts
from .finding import OK, WARN, Finding

# The library that is missing, or too old.
MISSING_LIBRARY = re.compile(
    r"(?:\S*/)?(\S+): (cannot open shared object file|version \S+ not found)"
)
# By the start of their names: libraries that a node lacks when it has no use for them.
GPU_LIBRARIES = ("libcuda", "libnvidia-ml")
RDMA_LIBRARIES = ("libibverbs", "librdmacm", "libmlx5")
OPTIONAL_LIBRARIES = (
    "libgdrapi",
    "libxpmem",
    "libhsa",
    "libamdhip",
    "libze_",
    "libdoca",
    "libefa",
    "libibcm",
)
# The plug-in of each feature in a build record.
PLUGIN_OF = {
    **{name: name for name in ("cma", "cuda", "knem", "rdmacm", "rocm", "xpmem")},
    "verbs": "ib",
    "gdrcopy": "cuda_gdrcopy",
}


def _is_of_no_use(facts: NodeFacts, plugin: str, error: str) -> bool:
    has_gpu = bool(facts.gpu_names)
    has_efa = any(port.startswith(("efa", "rdmap")) for port in facts.rdma_ports)
    missing = MISSING_LIBRARY.match(error)
    library = missing[1] if missing else ""
    if library.startswith("libefa") and has_efa:
        return False
    return (
        library.startswith(OPTIONAL_LIBRARIES)
        or (not has_gpu and ("cuda" in plugin or library.startswith(GPU_LIBRARIES)))
        or (not facts.rdma_ports and library.startswith(RDMA_LIBRARIES))
    )


def failures(facts: NodeFacts) -> Iterator[Finding]:
    idle: Dict[str, List[str]] = {}
    broken: Dict[str, List[str]] = {}
    for plugin, error in facts.ucx.plugin_errors.items() if facts.ucx else ():
        group = idle if _is_of_no_use(facts, plugin, error) else broken
        group.setdefault(error.partition(" (required by ")[0], []).append(plugin)
    for error, plugins in broken.items():
        missing = MISSING_LIBRARY.match(error)
        remedy = "Install this UCX again: its files do not fit together."
        if missing and missing[2].startswith("version"):
            remedy = f"This node's {missing[1]} is older than this UCX needs. Upgrade it."
        elif missing:
            remedy = f"Install {missing[1]} on this node, or add its directory to LD_LIBRARY_PATH."
        yield Finding("plug-ins", WARN, f"UCX cannot load {', '.join(plugins)}: {error}", remedy)
    if idle:
        lines = ["These do not load, and this node does without them:"]
        lines += [f"{', '.join(plugins)}: {cause}" for cause, plugins in idle.items()]
        yield Finding("plug-ins", OK, "\n  ".join(lines))


def missing(facts: NodeFacts) -> Iterator[Finding]:
    if facts.record and facts.ucx:
        expected = (PLUGIN_OF.get(feature) for feature in facts.record.ucx.features)
        if gone := [f"libuct_{name}" for name in expected if name and name not in facts.ucx.built]:
            message = f"The UCX of the build had {', '.join(gone)}, which this node's lacks."
            remedy = f"Install the same packages of UCX in {facts.record.ucx.prefix} on this node."
            yield Finding("plug-ins", WARN, message, remedy)
