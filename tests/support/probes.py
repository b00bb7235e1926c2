"""What a build compiled against and loads, seen without ucx-py-check."""

import os
import re
from pathlib import Path

from .commands import run

# For PYTHONPATH.
MOCK_CUPY = Path(__file__).with_name("mock_cupy")
NEW, OLD = "1.20.1", "1.15.0"
C_PROBE = Path(__file__).with_name("probe.c")

PROBE = """
import json, re, numpy, ucp
facts = {"headers": ucp.header_version(), "loaded": "%d.%d.%d" % ucp.get_ucx_version()}
try:
    from ucp._libs import topological_distance
    facts["hwloc_headers"] = topological_distance.header_version()
except ImportError:
    pass
maps = open("/proc/self/maps").read()
facts["homes"] = sorted(set(re.findall(r" (/.*)/lib(uc[ptsm]|hwloc)\\.so", maps)))
print(json.dumps(facts))
"""


def assert_bound_to(facts, ucx, hwloc=None):
    expected = [[os.path.realpath(ucx.lib_dir), name] for name in ("ucm", "ucp", "ucs", "uct")]
    if hwloc:
        expected.append([os.path.realpath(hwloc.lib_dir), "hwloc"])
        assert facts["hwloc_headers"] == hwloc.version
    assert facts["homes"] == sorted(expected)
    assert facts["headers"] == facts["loaded"] == ucx.version


def c_probe_facts(output):
    """What probe.c printed, in the form of PROBE's facts."""
    first, *paths = output.splitlines()
    found = {m.groups() for p in paths if (m := re.match(r"(/.*)/lib(uc[ptsm])\.so", p))}
    headers, loaded = first.split()
    return {"headers": headers, "loaded": loaded, "homes": sorted(map(list, found))}


def mock_driver(directory, status=0):
    """The environment in which pynvml finds two GPUs, or starts with that status."""
    source = Path(__file__).with_name("nvml.c")
    run("cc", "-shared", "-fPIC", source, "-o", directory / "libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": directory, "NVML_STATUS": status}


def mock_gpus(directory):
    """The environment in which UCX's own CUDA transports work, on two GPUs."""
    source = Path(__file__).with_name("cuda_driver.c")
    run(
        "cc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        source,
        "-o",
        directory / "libcuda.so.1",
    )
    return {**mock_driver(directory), "MOCK_GPU_DIR": directory}


def gpu_uses(directory, what):
    """Each such use of the mock driver, as the GPU's number and a size."""
    rows = map(str.split, (directory / "used").read_text().splitlines())
    return [(int(gpu), int(size)) for kind, gpu, size in rows if kind == what]


def copied_by_ipc(directory):
    return sum(size for _, size in gpu_uses(directory, "ipc"))
