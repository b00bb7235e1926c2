"""Judges the node's GPUs, and the pynvml through which the bindings see them."""

import os
from collections import Counter
from typing import Iterator, List

from ..facts import transports
from ..facts.node import NO_DEVICE, NodeFacts
from .finding import OK, UNKNOWN, WARN, Finding

DRIVER_MISMATCH = "NVMLError_LibRmVersionMismatch"
MISMATCH_REMEDY = "The GPU driver was upgraded while the old one was loaded: reboot the node."


def _with_gpus(facts: NodeFacts, names: List[str]) -> Finding:
    listed = ", ".join(f"{count} x {name}" for name, count in Counter(names).items())
    ucx = facts.ucx
    if facts.cuda and NO_DEVICE in facts.cuda.failure:
        return Finding("gpus", OK, f"{listed}, of which this job was given none")
    if not ucx or ucx.usable is None or transports.matching("cuda", ucx.usable):
        return Finding("gpus", OK, listed)
    if "libuct_cuda" in ucx.plugin_errors:
        remedy = "Its CUDA plug-in does not load. See the finding `plug-ins`."
    elif "cuda" in ucx.built:
        remedy = "Its CUDA plug-in is idle. Check UCX_TLS and CUDA_VISIBLE_DEVICES."
    else:
        package = facts.binding.spack_package
        remedy = f"For GPU buffers, use a UCX built with CUDA, as {package}+cuda does."
    return Finding("gpus", WARN, f"{listed}, but UCX has no usable CUDA transport.", remedy)


def gpus(facts: NodeFacts) -> Iterator[Finding]:
    nvml = facts.nvml
    if not nvml:
        return
    if nvml.gpus and nvml.gpus.names:
        yield _with_gpus(facts, nvml.gpus.names)
    elif facts.cuda and facts.cuda.names and not nvml.pynvml_files:
        yield _with_gpus(facts, facts.cuda.names)
    elif nvml.gpus:
        message = "no GPU" if nvml.gpus.has_driver else "no GPU: no NVIDIA driver is loaded"
        yield Finding("gpus", OK, message)
    elif DRIVER_MISMATCH in nvml.failure:
        message = "NVIDIA's driver and its library differ in version, so no GPU can be used."
        yield Finding("gpus", WARN, message, MISMATCH_REMEDY)
    elif nvml.pynvml_files:
        remedy = "See whether `nvidia-smi` works on this node."
        yield Finding("gpus", WARN, f"pynvml cannot list the GPUs: {nvml.failure}", remedy)
    else:
        yield Finding("gpus", UNKNOWN, "cannot tell without pynvml", "Install nvidia-ml-py.")


def pynvml(facts: NodeFacts) -> Iterator[Finding]:
    if not (facts.nvml and facts.nvml.pynvml_files):
        return
    winner, *others = facts.nvml.pynvml_files
    # pynvml's is a package and nvidia-ml-py's a module. A second copy of one is harmless.
    hidden = [path for path in others if os.path.basename(path) != os.path.basename(winner)]
    if hidden:
        message = f"`import pynvml` gives {winner}, which hides {' and '.join(hidden)}."
        remedy = "Keep one: pynvml 11 or older, or nvidia-ml-py, with which pynvml 12 agrees."
        yield Finding("pynvml", WARN, message, remedy)
    else:
        yield Finding("pynvml", OK, winner)
