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
WHEEL_DIR, LEAVE_WHEEL = "/libucx/lib", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY"
WHEEL_REMEDIES = {
    "ucp": "If the site's UCX was meant, uninstall the wheel.",
    "ucxx": "If the site's UCX (1.19 or later) was meant, put its libraries on LD_LIBRARY_PATH "
    f"and set {LEAVE_WHEEL}=1.",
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


def _strays(report: Report, lib_dirs: Dict[str, str]) -> List[str]:
    strays = []
    for library, lib_dir in lib_dirs.items():
        paths = libraries.named(library, report.libraries)
        if not paths:
            strays.append(f"  lib{library} is not loaded; it belongs in {lib_dir}")
        for path in paths:
            if not _is_among(path, Path(lib_dir).glob(f"lib{library}.so*")):
                strays.append(f"  {path} is loaded in place of the one in {lib_dir}")
    return strays


def _wrong_libraries(versions: str, lines: Iterable[str]) -> Finding:
    message = "\n".join([f"Wrong libraries: {versions}.", *lines])
    return finding("libraries", FAIL, message, FOREIGN_UCX_REMEDY)


def older_than_headers(report: Report, headers: str) -> Finding:
    versions = f"built against UCX {headers}, but loaded the older UCX {report.ucx_version}"
    return _wrong_libraries(versions, ("  " + path for path in report.libraries))


def against_record(report: Report, record: Record) -> Finding:
    built = record["ucx"]
    versions = f"built against UCX {built['version']}, but loaded UCX {report.ucx_version}"
    if strays := _strays(report, record["lib_dirs"]):
        return _wrong_libraries(versions, strays)
    if re.findall(r"\d+", built["version"])[:3] != str(report.ucx_version).split("."):
        message = f"The UCX in {built['prefix']} has been replaced: {versions}."
        remedy = "Correct its version in packages.yaml, and install py-ucx-py again."
        return finding("libraries", FAIL, message, remedy)
    return _loaded(report, f"from {built['prefix']}, as built against")


def _against_run_path(report: Report, linked_dir: Optional[str]) -> Finding:
    if not linked_dir or (linked_dir.endswith(WHEEL_DIR) and LEAVE_WHEEL in report.environment):
        return _loaded(report, "from one directory; what it was built against is not recorded")
    if strays := _strays(report, dict.fromkeys(libraries.UCX_LIBRARIES, linked_dir)):
        linked = libraries.version_beside(linked_dir + "/libucp.so.0") or "with no headers"
        versions = f"linked against UCX {linked}, but loaded UCX {report.ucx_version}"
        return _wrong_libraries(versions, strays)
    return _loaded(report, f"from {linked_dir}, as its run path says")


def without_record(report: Report, linked_dir: Optional[str]) -> List[Finding]:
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
    findings = [_against_run_path(report, linked_dir)]
    # With no record to go by, this is the commonest way to lose InfiniBand.
    if homes[0].endswith(WHEEL_DIR):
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
