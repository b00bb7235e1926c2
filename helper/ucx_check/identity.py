"""Judges whether what was loaded is what the build used."""

import json
import os
import re
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional

from .worker import LIBRARY_NAME

UCX_LIBRARIES = ("ucp", "uct", "ucs", "ucm")
FOREIGN_UCX_REMEDY = (
    "Look for another UCX in LD_PRELOAD, in LD_LIBRARY_PATH or loaded at Python's start, and "
    "remove it, or install py-ucx-py against it."
)


def read_record() -> Optional[Dict[str, Any]]:
    """What the recipe built against. There is none unless the recipe installed this check."""
    path = Path(__file__).with_name("build.txt")
    if not path.exists():
        return None
    _title, _, record = path.read_text(encoding="utf-8").partition("\n")
    return dict(json.loads(record))


def wheel_notes(loaded: Dict[str, Any]) -> List[str]:
    """With no record to go by, this is the commonest way to lose InfiniBand."""
    return [
        f"{path} is from a libucx wheel, which has no InfiniBand. If the site's UCX was meant, "
        "uninstall the wheel."
        for path in _named("ucp", loaded["libraries"])
        if "/libucx/lib/" in path
    ]


def _named(library: str, paths: Iterable[str]) -> List[str]:
    matches = ((path, LIBRARY_NAME.match(os.path.basename(path))) for path in paths)
    return [path for path, match in matches if match and match.group(1) == library]


def _is_among(path: str, candidates: Iterable[Path]) -> bool:
    # Compared as files, since views and sites reach one file by many paths.
    return os.path.exists(path) and any(c.exists() and c.samefile(path) for c in candidates)


def problems(loaded: Dict[str, Any], record: Optional[Dict[str, Any]]) -> List[str]:
    if record is None:
        paths = [path for name in UCX_LIBRARIES for path in _named(name, loaded["libraries"])]
        homes = sorted({os.path.dirname(path) for path in paths})
        if not homes:
            return ["ucp loaded no UCX library. Check that it is UCX-Py, and no namesake."]
        if len(homes) > 1:
            return [f"UCX's libraries come from {' and '.join(homes)}. {FOREIGN_UCX_REMEDY}"]
        return []

    if not _is_among(loaded["binding_path"], [Path(record["binding_dir"], "__init__.py")]):
        return [
            f"`import ucp` gives {loaded['binding_path']}, not the one in "
            f"{record['binding_dir']}. Take the other off PYTHONPATH, or unload its module."
        ]

    built = record["ucx"]
    strays = []
    for library, lib_dir in record["lib_dirs"].items():
        paths = _named(library, loaded["libraries"])
        if not paths:
            strays.append(f"  lib{library} is not loaded; it belongs in {lib_dir}")
        for path in paths:
            if not _is_among(path, Path(lib_dir).glob(f"lib{library}.so*")):
                strays.append(f"  {path} is loaded in place of the one in {lib_dir}")
    versions = f"built against UCX {built['version']}, but loaded UCX {loaded['ucx_version']}"
    if strays:
        return ["\n".join([f"Wrong libraries: {versions}.", *strays, FOREIGN_UCX_REMEDY])]
    if re.findall(r"\d+", built["version"])[:3] != loaded["ucx_version"].split("."):
        return [
            f"The UCX in {built['prefix']} has been replaced: {versions}. Correct its version in "
            "packages.yaml, and install py-ucx-py again."
        ]
    return []
