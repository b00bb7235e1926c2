"""Which UCX a library was linked against, as its run path says."""

import os
import re
import struct
from pathlib import Path
from typing import List, Optional

from ..bindings import Binding
from . import libraries

SHT_DYNAMIC, DT_RPATH, DT_RUNPATH = 6, 15, 29


def _directories(module: str) -> List[str]:
    """Of a file that is 64-bit ELF, in this machine's byte order."""
    elf = Path(module).read_bytes()
    table, size, count = struct.unpack_from("40xQ10xHH", elf)
    sections = [struct.unpack_from("4xI16xQQI", elf, table + i * size) for i in range(count)]
    for kind, start, length, strings_section in sections:
        if kind == SHT_DYNAMIC:
            entries = dict(struct.iter_unpack("qQ", elf[start : start + length]))
            offset = entries.get(DT_RUNPATH, entries.get(DT_RPATH))
            if offset is not None:
                first = sections[strings_section][1] + offset
                return os.fsdecode(elf[first : elf.index(b"\0", first)]).split(":")
    return []


def ucx_dir_of(library: str) -> Optional[str]:
    """Where it would find libucp if nothing got in its way."""
    for entry in _directories(library):
        directory = entry.replace("${ORIGIN}", "$ORIGIN")
        directory = directory.replace("$ORIGIN", os.path.dirname(library))
        if os.path.isabs(directory) and os.path.isfile(directory + "/libucp.so.0"):
            return os.path.realpath(directory)
    return None


def linked_ucx_dir(binding: Binding) -> Optional[str]:
    """That of the binding in this process."""
    modules = libraries.mapped(re.compile(binding.compiled_module + r"\.(cpython-|abi3\.)"))
    return next(filter(None, map(ucx_dir_of, modules)), None)
