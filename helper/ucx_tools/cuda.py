"""Where the CUDA toolkit is, as NVIDIA's installer, Debian, conda-forge and PyPI lay it out."""

import glob
import os
import re
import sys
from functools import partial
from typing import Iterator, List, Optional

import ucx_paths
from ucx_paths import Environ, Error, Hint, Installation

DEFAULT_PREFIX = "/usr/local/cuda"
_MACHINE = os.uname().machine
# Arm servers have a target of their own, apart from Jetson's.
_TARGETS = ("sbsa-linux", "aarch64-linux") if _MACHINE == "aarch64" else (f"{_MACHINE}-linux",)
_ARCHITECTURE = re.compile(r"(?:sm_|compute_)?(\d{1,2})\.?(\d[af]?)(-real|-virtual|\+PTX)?")


def find_cuda(prefix: Optional[str] = None, environ: Optional[Environ] = None) -> Installation:
    """Like ucx_paths.find_ucx, for the CUDA toolkit."""
    return ucx_paths.choose("cuda", hints(prefix, os.environ if environ is None else environ))


def hints(prefix: Optional[str], environ: Environ) -> Iterator[Hint]:
    """The search order."""
    yield from ucx_paths.settings("cuda", prefix, environ, _inspect)
    nvcc = _nvcc_on_path(environ)
    if nvcc:
        yield Hint("PATH", partial(_behind_nvcc, nvcc, environ), decisive=True)
    else:
        yield ucx_paths.no_hint("PATH", "no nvcc")
    for path in sys.path:
        pattern = os.path.join(glob.escape(os.path.abspath(path)), "nvidia/cu[0-9]*")
        for wheel in sorted(glob.glob(pattern), reverse=True):
            yield Hint("CUDA wheels", partial(_inspect, wheel))
    yield Hint("default", partial(_inspect, DEFAULT_PREFIX))


def _nvcc_on_path(environ: Environ) -> Optional[str]:
    candidates = (os.path.join(path, "nvcc") for path in ucx_paths.entries(environ, "PATH"))
    return next(filter(ucx_paths.is_program, candidates), None)


def _is_script(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _inspect(prefix: str, found_via: str) -> Installation:
    header = ucx_paths.COMPONENTS["cuda"].main_header
    roots = [*(os.path.join(prefix, "targets", target) for target in _TARGETS), prefix]
    root = next((r for r in roots if os.path.isfile(os.path.join(r, "include", header))), None)
    if root is None:
        raise Error(f"{prefix} holds no CUDA toolkit (no {header})")
    lib_dirs = [d for d in ucx_paths.lib_dirs(root) if ucx_paths.shared_objects(d, "cudart")]
    if not lib_dirs:
        raise Error(f"{prefix} has CUDA's headers, but no libcudart.so")
    if not ucx_paths.is_program(os.path.join(prefix, "bin/nvcc")):
        raise Error(f"{prefix} has the CUDA runtime, but no bin/nvcc")
    include_dir = os.path.join(root, "include")
    number = ucx_paths.header_defines(os.path.join(include_dir, header)).get("CUDART_VERSION", "")
    if not number.isdigit():
        raise Error(f"{include_dir}/{header} gives no version")
    version = f"{int(number) // 1000}.{int(number) % 1000 // 10}"
    return Installation("cuda", prefix, version, include_dir, lib_dirs[0], found_via, ())


def _behind_nvcc(nvcc: str, environ: Environ, found_via: str) -> Installation:
    real = os.path.realpath(nvcc)
    home = os.path.dirname(os.path.dirname(real))
    if _is_script(real):
        answer = ucx_paths.ask([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], environ)
        here = re.search(r"^#\$ _HERE_=(/.*)", answer, re.MULTILINE)
        if not here:
            raise Error(f"{nvcc} does not say where its toolkit is")
        wrapped = os.path.dirname(os.path.realpath(here.group(1)))
        # Debian keeps the compiler deep inside the prefix that has the headers.
        if wrapped != os.path.join(home, "lib/nvidia-cuda-toolkit"):
            home = wrapped
    return _inspect(home, found_via)


def nvcc_of(cuda: Installation, environ: Environ) -> str:
    """A site's wrapper is kept, for the flags that it adds. nvcc itself fails through a link."""
    on_path = _nvcc_on_path(environ) if cuda.found_via == "PATH" else None
    if on_path and _is_script(on_path):
        return on_path
    return os.path.realpath(os.path.join(cuda.prefix, "bin/nvcc"))


def stub_flags(cuda: Installation) -> List[str]:
    """Lets -lcuda link where there is no driver. In a run path, the stubs would crash programs."""
    stubs = os.path.join(cuda.lib_dir, "stubs")
    return ["-L" + stubs] if os.path.isdir(stubs) else []


def architecture_flags(text: str) -> List[str]:
    """nvcc's flags for a list in the style of CMake (80;90-real) or of PyTorch (8.0 9.0+PTX)."""
    words = re.findall(r"[^\s,;'\"]+", text)
    if words in (["all"], ["all-major"], ["native"]):
        return ["-arch=" + words[0]]
    flags = []
    for word in words:
        match = _ARCHITECTURE.fullmatch(word)
        if not match:
            raise Error(
                f"{word!r} is not a CUDA architecture",
                "List numbers, as in 80;90, or give one of all, all-major and native.",
            )
        number = match.group(1) + match.group(2)
        kinds = {"-real": ["sm"], "-virtual": ["compute"]}.get(match.group(3), ["sm", "compute"])
        flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    return list(dict.fromkeys(flags))
