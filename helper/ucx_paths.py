"""Where UCX and hwloc are, and the flags that bind a build to them.

Spack's interpreter loads this file by path, so it stands alone, on the standard library of
Python 3.6.
"""

import glob
import mmap
import os
import re
import struct
import subprocess
from typing import Dict, Iterable, List, NamedTuple, Sequence, Tuple

__all__ = ["Error", "Installation", "find_hwloc", "find_ucx"]

_TOOL_TIMEOUT = 10
_MACHINE = os.uname().machine
_MULTIARCH = {"ppc64le": "powerpc64le"}.get(_MACHINE, _MACHINE) + "-linux-gnu"

# Features carry the names of Spack's ucx variants.
_PLUGIN_FEATURES = {
    "cma": "cma",
    "cuda": "cuda",
    "cuda_gdrcopy": "gdrcopy",
    "ib": "verbs",
    "knem": "knem",
    "rdmacm": "rdmacm",
    "rocm": "rocm",
    "xpmem": "xpmem",
}
_TRANSPORT_DEFINES = {
    "rc": ("HAVE_TL_RC",),
    "ud": ("HAVE_TL_UD",),
    "dc": ("HAVE_TL_DC",),
    # Up to 1.12 it has the second name.
    "mlx5_dv": ("HAVE_MLX5_DV", "HAVE_MLX5_HW"),
}


class _Component(NamedTuple):
    title: str
    main_header: str
    header_roots: Tuple[str, ...]
    libraries: Tuple[str, ...]


_COMPONENTS = {
    "ucx": _Component(
        "UCX", "ucp/api/ucp.h", ("ucp", "uct", "ucs", "ucm"), ("ucp", "uct", "ucs", "ucm")
    ),
    "hwloc": _Component("hwloc", "hwloc.h", ("hwloc.h", "hwloc"), ("hwloc",)),
}


class Installation(NamedTuple):
    """Headers and libraries that were seen on disk, and belong together."""

    name: str
    prefix: str
    version: str
    include_dir: str
    lib_dir: str
    found_via: str
    features: Tuple[str, ...]

    @property
    def libraries(self) -> Tuple[str, ...]:
        return _COMPONENTS[self.name].libraries


class Error(Exception):
    """No build can be bound as asked. `reason` is the cause without the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason}\n{remedy}".rstrip())
        self.reason = reason


def find_ucx(prefix: str) -> Installation:
    """The UCX at `prefix`."""
    return _inspect("ucx", os.path.abspath(prefix), "argument")


def find_hwloc(prefix: str) -> Installation:
    """The hwloc at `prefix`."""
    return _inspect("hwloc", os.path.abspath(prefix), "argument")


def _lib_dirs(prefix: str) -> List[str]:
    # lib comes last because a 64-bit distribution keeps 32-bit libraries there.
    lib64 = [] if os.path.islink(os.path.join(prefix, "lib64")) else ["lib64"]
    return [os.path.join(prefix, name) for name in ["lib/" + _MULTIARCH, *lib64, "lib", "lib64"]]


def _holds(lib_dir: str, library: str) -> bool:
    """Whether the linker or the loader could take `library` from there."""
    return bool(glob.glob(os.path.join(glob.escape(lib_dir), f"lib{library}.so*")))


def _inspect(name: str, prefix: str, found_via: str) -> Installation:
    component = _COMPONENTS[name]
    include_dir = os.path.join(prefix, "include")
    has_headers = os.path.isfile(os.path.join(include_dir, component.main_header))
    first = component.libraries[0]
    lib_dirs = _lib_dirs(prefix)
    linkable = [d for d in lib_dirs if os.path.isfile(os.path.join(d, f"lib{first}.so"))]
    if not (has_headers and linkable):
        if not os.path.isdir(prefix):
            raise Error(f"{prefix} is not a directory")
        if any(_holds(lib_dir, first) for lib_dir in lib_dirs):
            lacking = f"lib{first}.so" if has_headers else "include/" + component.main_header
            raise Error(
                f"{prefix} has {component.title}'s libraries, but its development files are "
                f"missing (no {lacking}); install its -dev or -devel package"
            )
        if has_headers:
            raise Error(f"{prefix} has {component.title}'s headers, but no lib{first}.so")
        raise Error(f"{prefix} holds no {component.title} (no include/{component.main_header})")
    lib_dir = linkable[0]
    try:
        read = _read_ucx if name == "ucx" else _read_hwloc
        version, features = read(include_dir, lib_dir)
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    return Installation(name, prefix, version, include_dir, lib_dir, found_via, features)


def _defines(text: str) -> Dict[str, str]:
    pairs = re.findall(r"^#[ \t]*define[ \t]+(\w+)[ \t]+(\S+)", text, re.MULTILINE)
    return {name: value.strip('"') for name, value in pairs}


def _header_defines(path: str) -> Dict[str, str]:
    with open(path, encoding="latin-1") as header:
        return _defines(header.read())


def _read_ucx(include_dir: str, lib_dir: str) -> Tuple[str, Tuple[str, ...]]:
    header = os.path.join(include_dir, "uct/api/version.h")
    version = _header_defines(header).get("UCT_VERNO_STRING")
    if not version:
        raise Error(f"{header} gives no version")

    links = [os.path.join(lib_dir, f"lib{name}.so") for name in _COMPONENTS["ucx"].libraries]
    for link in links:
        if not os.path.isfile(link):
            raise Error(f"{link} is missing")
    homes = sorted({os.path.dirname(os.path.realpath(link)) for link in links})
    if len(homes) > 1:
        raise Error(f"{lib_dir} mixes UCX libraries from {' and '.join(homes)}")

    constants = _read_only_data(links[0])
    if version.encode() + b"\0" not in constants:
        other = re.search(rb"1\.\d+\.\d+(?=\0)", constants)
        raise Error(
            f"the headers in {include_dir} are UCX {version}, but the libraries in {lib_dir} "
            f"are {other.group().decode() if other else 'of another version'}"
        )

    plugins = os.path.join(lib_dir, "ucx")
    features = [
        feature
        for plugin, feature in _PLUGIN_FEATURES.items()
        if os.path.isfile(os.path.join(plugins, f"libuct_{plugin}.so.0"))
    ]
    if b"without multi-thread support" not in constants:
        features.append("thread_multiple")
    return version, tuple(sorted(features))


def _read_only_data(library: str) -> bytes:
    """The .rodata section of a 64-bit library: a hundredth of a libucp with debug data."""
    try:
        with open(library, "rb") as file:
            elf = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with elf:
            order = "<" if elf[5] == 1 else ">"
            table, size, count, names_index = struct.unpack_from(order + "40xQ10xHHH", elf)
            sections = [
                struct.unpack_from(order + "I20xQQ", elf, table + index * size)
                for index in range(count)
            ]
            names = sections[names_index][1]
            for name, start, length in sections:
                if elf[names + name : names + name + 8] == b".rodata\0":
                    return elf[start : start + length]
    except (ValueError, IndexError, OverflowError, struct.error):
        pass
    raise Error(f"{library} is not a 64-bit shared library")


def _header_dirs(include_dir: str) -> List[str]:
    # Debian keeps hwloc's generated header in the second.
    return [include_dir, os.path.join(include_dir, _MULTIARCH)]


def _read_hwloc(include_dir: str, lib_dir: str) -> Tuple[str, Tuple[str, ...]]:
    configs = [os.path.join(d, "hwloc/autogen/config.h") for d in _header_dirs(include_dir)]
    config = next(filter(os.path.isfile, configs), configs[0])
    version = _header_defines(config).get("HWLOC_VERSION")
    if not version:
        # Old releases give only their API's version, as 0x00MMmmpp.
        api = _header_defines(os.path.join(include_dir, "hwloc.h")).get("HWLOC_API_VERSION", "")
        if not re.fullmatch(r"0x[0-9a-fA-F]{8}", api):
            raise Error(f"{config} gives no version")
        version = f"{int(api[4:6], 16)}.{int(api[6:8], 16)}"
    return version, ()


def _ask_ucx_info(command: Sequence[str], environ: Dict[str, str]) -> str:
    try:
        return subprocess.check_output(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TOOL_TIMEOUT,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise Error(str(error)) from None


def feature_evidence(ucx: Installation) -> Dict[str, bool]:
    """Whether UCX has each feature, leaving out those that cannot be told.

    No installed file names the InfiniBand transports, so this runs `ucx_info -b`, which opens
    nothing, and is right even if it loads another UCX's libraries.
    """
    evidence = {f: f in ucx.features for f in [*_PLUGIN_FEATURES.values(), "thread_multiple"]}
    if not evidence["verbs"]:
        evidence.update(dict.fromkeys(_TRANSPORT_DEFINES, False))
    command = [os.path.join(ucx.prefix, "bin", "ucx_info"), "-b"]
    try:
        defines = _defines(_ask_ucx_info(command, {"LD_LIBRARY_PATH": ucx.lib_dir}))
    except Error:
        # Distributions ship ucx_info in a package of its own.
        return evidence
    evidence["thread_multiple"] = defines.get("ENABLE_MT") == "1"
    for feature, names in _TRANSPORT_DEFINES.items():
        evidence.setdefault(feature, any(defines.get(name) == "1" for name in names))
    return evidence


def link_headers(installations: Iterable[Installation], directory: str) -> None:
    """Fill `directory` with links to the installations' headers, and to nothing else.

    gcc ignores -I/usr/include, and a shared include directory would bring other packages'
    headers to the front. -I to these links has neither fault.
    """
    for found in installations:
        for base in _header_dirs(found.include_dir):
            for root in _COMPONENTS[found.name].header_roots:
                for header in _files_under(os.path.join(base, root)):
                    link = os.path.join(directory, os.path.relpath(header, base))
                    os.makedirs(os.path.dirname(link), exist_ok=True)
                    if not os.path.lexists(link):
                        os.symlink(header, link)


def _files_under(path: str) -> List[str]:
    if os.path.isfile(path):
        return [path]
    return [os.path.join(d, f) for d, _, files in os.walk(path, followlinks=True) for f in files]


def link_flags(installations: Sequence[Installation]) -> List[str]:
    """Flags that make the result load these libraries, whatever LD_LIBRARY_PATH holds.

    They must come ahead of Python's own, which name Python's library directory.
    """
    flags = []
    for lib_dir in _search_order(installations):
        flags += ["-L" + lib_dir, "-Wl,-rpath," + lib_dir]
    # DT_RPATH, because LD_LIBRARY_PATH overrides DT_RUNPATH.
    flags.append("-Wl,--disable-new-dtags")
    # A library that only libucp needs would be sought on a moved libucp's stale run path.
    needed = ["-l" + library for found in installations for library in found.libraries]
    return flags + ["-Wl,--push-state,--no-as-needed", *needed, "-Wl,--pop-state"]


def _search_order(installations: Sequence[Installation]) -> List[str]:
    """Library directories, so ordered that none offers its own copy of a later one's library."""

    def shadows(early: Installation, late: Installation) -> bool:
        return not os.path.samefile(early.lib_dir, late.lib_dir) and any(
            _holds(early.lib_dir, library) for library in late.libraries
        )

    remaining = list(installations)
    order: List[str] = []
    while remaining:
        safe = [a for a in remaining if not any(shadows(a, b) for b in remaining)]
        if not safe:
            places = " and ".join(f"{found.name} in {found.lib_dir}" for found in remaining)
            raise Error(
                f"cannot load {places}: each directory has a copy of the other's library",
                "Take both from one prefix, or one of them from a prefix of its own.",
            )
        remaining.remove(safe[0])
        if safe[0].lib_dir not in order:
            order.append(safe[0].lib_dir)
    return order
