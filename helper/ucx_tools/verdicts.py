"""Whether a program, a library or an object belongs to the UCX of a build."""

import functools
import os
import re
import struct
import subprocess
from typing import Callable, Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Tuple

import ucx_paths
from ucx_paths import Error, Installation

UCX_LIBRARY = re.compile(r"libuc[ptsm]\.(a|so[.\d]*)")
_STAMP = "ucx_paths_headers_"
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
_CLEAN = "Remove it, as `make clean` does, and build again under `ucx-paths run`."


class Build(NamedTuple):
    ucx: Installation
    directory: str
    started: float

    def wrote(self, path: str) -> bool:
        return os.path.getmtime(path) >= self.started


def stamp(ucx: Installation) -> str:
    """The symbol that marks an object as compiled with these headers."""
    return _STAMP + "_".join(re.findall(r"\d+", ucx.version))


def is_of(ucx: Installation, library: str) -> bool:
    own = os.path.join(ucx.lib_dir, os.path.basename(library))
    return os.path.exists(own) and os.path.exists(library) and os.path.samefile(own, library)


def fault(build: Build, path: str) -> Optional[str]:
    """What binds one of the build's own files to another UCX, and the cure."""
    if not os.path.isfile(path) or UCX_LIBRARY.fullmatch(os.path.basename(path)):
        return None
    if path.endswith((".o", ".a")):
        return _fault_of_objects(build, path)
    return _fault_of_linked(build, path)


def _fault_of_linked(build: Build, path: str) -> Optional[str]:
    try:
        dynamic, names = ucx_paths.sections(path, ".dynamic", ".dynstr")
    except (Error, OSError):
        return None
    strings: Dict[int, List[str]] = {_DT_NEEDED: [], _DT_RPATH: [], _DT_RUNPATH: []}
    for tag, start in struct.iter_unpack("qQ", dynamic[: len(dynamic) // 16 * 16]):
        if tag in strings:
            strings[tag] += os.fsdecode(names[start : names.find(b"\0", start)]).split(":")
    needed = set(filter(UCX_LIBRARY.fullmatch, strings[_DT_NEEDED]))
    if not needed:
        return None
    ucx = build.ucx
    # What `run` linked needs no process to tell.
    run_path = strings[_DT_RUNPATH] or strings[_DT_RPATH]
    homes = [d for d in run_path if "$" in d or os.path.exists(d + "/libucp.so.0")]
    if len(needed) == len(ucx.libraries) and homes[:1] == [ucx.lib_dir]:
        return None
    cure = _CLEAN
    if build.wrote(path):
        cure = "Link it with the flags of `ucx-paths flags --libs`, ahead of any others."
    for library, place in _loaded_by(path):
        if not is_of(ucx, place):
            loads = f"loads {place}" if os.path.isabs(place) else f"does not find {library}"
            return f"{path} {loads}, but must load UCX {ucx.version} from {ucx.lib_dir}.\n{cure}"
    return None


def _loaded_by(path: str) -> List[Tuple[str, str]]:
    """Each of UCX's libraries, and where the loader finds it with no module loaded."""
    environ = {"PATH": os.environ.get("PATH", "") + ":" + os.defpath}
    listing = subprocess.run(["ldd", path], env=environ, capture_output=True).stdout
    pattern = r"(?ms)^\t(libuc[ptsm]\.so[.\d]*) => (not found|.*?(?= \(0x\w+\)$))"
    return re.findall(pattern, os.fsdecode(listing))


def _fault_of_objects(build: Build, path: str) -> Optional[str]:
    ucx = build.ucx
    for names, read_whole in _objects(path):
        found = re.search(_STAMP.encode() + rb"(\d+(_\d+)*)", names)
        if found and found.group().decode() != stamp(ucx):
            other = found.group(1).decode().replace("_", ".")
            return f"{path} was compiled for UCX {other}, not {ucx.version}.\n{_CLEAN}"
        # Other languages call UCX with no header. The source's name is among the symbols.
        if found or not re.search(rb"\.(c|cc|cpp|cxx|cu|C)\0", names):
            continue
        calls = set(re.findall(rb"\0(uc[ptsm]_\w+)(?=\0)", names))
        calls = calls and calls & _offered(ucx.lib_dir)
        # Debug data names the headers.
        if not calls or os.fsencode(f"\0{ucx.include_dir}/uc") in read_whole():
            continue
        if not build.wrote(path):
            return (
                f"{path} calls UCX, but was not compiled under `ucx-paths run`, so it may have "
                f"another UCX's headers.\n{_CLEAN}"
            )
        # configure's probes declare one function themselves.
        if len(calls) > 1:
            return (
                f"{path} calls UCX, but was not compiled with the headers in {ucx.include_dir}.\n"
                "Take the -I of any other UCX out of its flags, and remove the file."
            )
    return None


@functools.lru_cache(maxsize=None)
def _offered(lib_dir: str) -> FrozenSet[bytes]:
    libraries = [f"{lib_dir}/lib{name}.so" for name in ucx_paths.COMPONENTS["ucx"].libraries]
    return frozenset(name for path in libraries for name in ucx_paths.symbols(path)[0])


def _objects(path: str) -> Iterator[Tuple[bytes, Callable[[], bytes]]]:
    """Of an object, or of each in an archive: the table of its names, and a way to its bytes."""
    with open(path, "rb") as file:
        members = [(0, os.path.getsize(path))]
        if file.read(8) == b"!<arch>\n":
            members = []
            while (size := file.read(60)[48:58].strip()).isdigit():
                members.append((file.tell(), int(size)))
                file.seek(int(size) + int(size) % 2, os.SEEK_CUR)
        for start, length in members:
            try:
                (names,) = ucx_paths.sections(path, ".strtab", offset=start)
            except Error:
                continue
            read_whole = functools.partial(os.pread, file.fileno(), length, start)
            # With gcc's -flto the names are in a section of its own.
            yield read_whole() if b"__gnu_lto_slim" in names else names, read_whole
