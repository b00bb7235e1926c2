"""Judges whether what was loaded is what the build used."""

import json
import os
import re
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional

from . import libraries
from .report import FAIL, OK, WARN, Finding, Report, finding

Record = Dict[str, Any]

FOREIGN_UCX_REMEDY = (
    "Look for another UCX in LD_PRELOAD, in LD_LIBRARY_PATH or loaded at Python's start, and "
    "remove it, or install the binding against it."
)
WHEEL_REMEDIES = {
    "ucp": "If the site's UCX was meant, uninstall the wheel.",
    "ucxx": "If the site's UCX (1.19 or later) was meant, put its libraries on LD_LIBRARY_PATH "
    "and set RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY=1.",
}


def read_record(module_file: str = __file__) -> Optional[Record]:
    """What the recipe built against, if it installed the package that holds this file."""
    path = Path(module_file).parent.with_name("ucx_check") / "build.txt"
    if not path.exists():
        return None
    _title, _, record = path.read_text(encoding="utf-8").partition("\n")
    return dict(json.loads(record))


def _is_among(path: str, candidates: Iterable[Path]) -> bool:
    # Compared as files, since views and sites reach one file by many paths.
    return os.path.exists(path) and any(c.exists() and c.samefile(path) for c in candidates)


def binding(report: Report, record: Optional[Record]) -> Finding:
    path = str(report.binding_path)
    if record and not _is_among(path, [Path(record["binding_dir"], "__init__.py")]):
        message = f"`import ucp` gives {path}, not the one in {record['binding_dir']}."
        return finding(
            "binding", FAIL, message, "Take the other off PYTHONPATH, or unload its module."
        )
    message = f"{report.binding} {report.binding_version} in {os.path.dirname(path)}"
    return finding("binding", OK, message)


def _loaded(report: Report, summary: str) -> Finding:
    lines = [f"UCX {report.ucx_version}, {summary}", *report.libraries]
    return finding("libraries", OK, "\n".join(lines))


def against_record(report: Report, record: Record) -> Finding:
    built = record["ucx"]
    strays = []
    for library, lib_dir in record["lib_dirs"].items():
        paths = libraries.named(library, report.libraries)
        if not paths:
            strays.append(f"  lib{library} is not loaded; it belongs in {lib_dir}")
        for path in paths:
            if not _is_among(path, Path(lib_dir).glob(f"lib{library}.so*")):
                strays.append(f"  {path} is loaded in place of the one in {lib_dir}")
    versions = f"built against UCX {built['version']}, but loaded UCX {report.ucx_version}"
    if strays:
        message = "\n".join([f"Wrong libraries: {versions}.", *strays])
        return finding("libraries", FAIL, message, FOREIGN_UCX_REMEDY)
    if re.findall(r"\d+", built["version"])[:3] != str(report.ucx_version).split("."):
        message = f"The UCX in {built['prefix']} has been replaced: {versions}."
        remedy = "Correct its version in packages.yaml, and install py-ucx-py again."
        return finding("libraries", FAIL, message, remedy)
    return _loaded(report, f"from {built['prefix']}, as built against")


def without_record(report: Report) -> List[Finding]:
    paths = [
        p for name in libraries.UCX_LIBRARIES for p in libraries.named(name, report.libraries)
    ]
    homes = sorted({os.path.dirname(path) for path in paths})
    if not all(libraries.named(name, paths) for name in ("ucp", "uct")):
        message = f"{report.binding} loaded no UCX library."
        return [finding("libraries", FAIL, message, "Check that it is no namesake.")]
    if gone := [path for path in paths if not os.path.exists(path)]:
        message = f"{gone[0]} was replaced while it was being loaded."
        return [finding("libraries", FAIL, message, "Check again when UCX's upgrade is over.")]
    if len(homes) > 1:
        lines = [f"UCX's libraries come from {' and '.join(homes)}."]
        lines += [f"  {p} (UCX {libraries.version_beside(p) or 'with no headers'})" for p in paths]
        return [finding("libraries", FAIL, "\n".join(lines), FOREIGN_UCX_REMEDY)]
    findings = [_loaded(report, "from one directory; what it was built against is not recorded")]
    # With no record to go by, this is the commonest way to lose InfiniBand.
    if homes[0].endswith("/libucx/lib"):
        message = f"{paths[0]} is from a libucx wheel, which has no InfiniBand."
        findings.append(finding("libraries", WARN, message, WHEEL_REMEDIES[report.binding]))
    return findings


def foreign_plugins(libuct: str, plugins: List[str]) -> List[Finding]:
    """No failure, since EasyBuild's UCX-CUDA is such a second directory."""
    own = list(Path(libuct).with_name("ucx").glob("*"))
    strays = [path for path in plugins if not _is_among(path, own)]
    if not strays:
        return []
    message = "\n  ".join(["Plug-ins were loaded from outside this UCX:", *strays])
    remedy = "Unless they were built for it, correct UCX_MODULE_DIR."
    return [finding("libraries", WARN, message, remedy)]
