"""Judges whether the binding and the UCX that were loaded are those of the build."""

import os
import re
from typing import Dict, Iterable, Iterator, List

from ..bindings import BINDINGS, LEAVE_WHEEL, WHEEL_DIR, Binding
from ..facts.node import UCX_LIBRARIES, Loaded, NodeFacts, Record, version_numbers
from .finding import FAIL, OK, UNKNOWN, WARN, Finding
from .gpu import DRIVER_MISMATCH, MISMATCH_REMEDY

FOREIGN_UCX_REMEDY = (
    "Look for another UCX in LD_PRELOAD, in LD_LIBRARY_PATH or loaded at Python's start, and "
    "remove it, or install the binding against it."
)
MIXTURE = re.compile(r"/libuc[ptsm]\.so\S*: undefined symbol")
TOO_OLD = re.compile(r"undefined symbol: uc[ptsm]_|Support for UCX \S+ has ended")


def _instead(module: str) -> str:
    return f"To check {BINDINGS[module].title} instead, give --binding {module}."


def _wheel_remedy(binding: Binding) -> str:
    if not binding.oldest_beside_wheel:
        return "If the site's UCX was meant, uninstall the wheel."
    return (
        f"If the site's UCX ({binding.oldest_beside_wheel} or later) was meant, put its libraries "
        f"on LD_LIBRARY_PATH and set {LEAVE_WHEEL}=1."
    )


def _foreign_remedy(facts: NodeFacts, paths: Iterable[str]) -> str:
    """Returns the remedy for the likeliest way by which these files got into the process."""
    homes = {os.path.dirname(path) for path in paths}
    preloaded = facts.environment.get("LD_PRELOAD", "")
    listed = map(os.path.normpath, facts.environment.get("LD_LIBRARY_PATH", "").split(":"))
    on_path = sorted(homes.intersection(listed))
    if facts.sites_load_error:
        return (
            f"The wheel's UCX has stepped in, because {facts.sites_load_error}\n"
            "Load the module that has the missing library, or mend that UCX."
        )
    if "libuc" in preloaded:
        return "Take UCX out of LD_PRELOAD, or install the binding against that one."
    if on_path:
        return f"Take {on_path[0]} off LD_LIBRARY_PATH, or install the binding against that UCX."
    if facts.first_imports:
        first = " or ".join(facts.first_imports)
        return f"{first} loads it first. Build that and the binding on the same UCX."
    if any(home.endswith(WHEEL_DIR) for home in homes):
        return f"A libucx wheel has taken its place. {_wheel_remedy(facts.binding)}"
    return FOREIGN_UCX_REMEDY


def _too_old_remedy(facts: NodeFacts, libucp: str) -> str:
    remedy = _foreign_remedy(facts, [libucp])
    if remedy is not FOREIGN_UCX_REMEDY or facts.record:
        return remedy
    package = facts.binding.spack_package
    return f"Put a newer one on LD_LIBRARY_PATH, or install {package}, which is bound to its UCX."


def record_failure(facts: NodeFacts) -> Iterator[Finding]:
    if facts.record_failure:
        message = f"Cannot read the build record {facts.record_failure}"
        yield Finding("binding", FAIL, message, "Let users read it, or install the binding again.")


def first_import_failure(facts: NodeFacts) -> Iterator[Finding]:
    if facts.first_import_failure:
        message = f"Cannot import {', '.join(facts.first_imports)}: {facts.first_import_failure}"
        remedy = "Give --with the name that the job imports, and put its directory on PYTHONPATH."
        if facts.out_of_time:
            remedy = "Raise --timeout."
        yield Finding("binding", FAIL, message, remedy)


def import_failure(facts: NodeFacts) -> Iterator[Finding]:
    if not facts.import_failure:
        return
    libucp = facts.failed_libucp
    if facts.out_of_time:
        remedy = ["On a slow file system, raise --timeout."]
    elif DRIVER_MISMATCH in facts.import_failure:
        remedy = [MISMATCH_REMEDY]
    elif facts.sites_load_error:
        remedy = [_foreign_remedy(facts, [])]
    elif libucp and MIXTURE.search(facts.import_failure):
        remedy = [f"Two UCXs are mixed. {_foreign_remedy(facts, [libucp.path])}"]
    elif libucp and TOO_OLD.search(facts.import_failure):
        remedy = [f"That UCX is too old for it. {_too_old_remedy(facts, libucp.path)}"]
    elif not facts.installed:
        remedy = ["Load the package first (`module load` or `spack load`)."]
        remedy += [f"Nor is {other} installed." for other in facts.asked[1:]]
    else:
        remedy = [
            "Load the package with its dependencies (`module load` or `spack load`), and look "
            "for another UCX in LD_PRELOAD or LD_LIBRARY_PATH.",
            *map(_instead, facts.installed[1:]),
        ]
    message = f"Cannot import {facts.module}: {facts.import_failure}"
    if libucp:
        message += f"\n  loaded: {libucp.path} (UCX {libucp.version or 'of an unknown version'})"
    yield Finding("binding", FAIL, message, " ".join(remedy))


def lost_binding(facts: NodeFacts) -> Iterator[Finding]:
    for lost in map(BINDINGS.__getitem__, facts.lost):
        message = f"{lost.spack_package} is loaded, but its {lost.module} is not on Python's path."
        remedy = f"Load its module again, and keep PYTHONPATH. {_instead(facts.module)}"
        yield Finding("binding", FAIL, message, remedy)


def binding(facts: NodeFacts) -> Iterator[Finding]:
    module, loaded, record = facts.module, facts.loaded, facts.record
    if not loaded:
        return
    if record and not loaded.is_recorded:
        message = f"`import {module}` gives {loaded.path}, not the one in {record.binding_dir}."
        remedy = "Take the other off PYTHONPATH, or unload its module."
        yield Finding("binding", FAIL, message, remedy)
    else:
        message = f"{module} {loaded.version} in {os.path.dirname(loaded.path)}"
        yield Finding("binding", OK, message)


def other_bindings(facts: NodeFacts) -> Iterator[Finding]:
    if facts.loaded:
        for other in facts.installed[1:]:
            message = f"{other} is installed too, and was not checked"
            yield Finding("binding", UNKNOWN, message, _instead(other))


def libraries(facts: NodeFacts) -> Iterator[Finding]:
    if facts.loaded and facts.record:
        yield _against_record(facts, facts.loaded, facts.record)
    elif facts.loaded:
        yield from _without_record(facts, facts.loaded)


def _right_libraries(loaded: Loaded, summary: str) -> Finding:
    lines = [f"UCX {loaded.ucx_version}, {summary}", *(file.path for file in loaded.libraries)]
    return Finding("libraries", OK, "\n".join(lines))


def wrong_libraries(versions: str, lines: Iterable[str], remedy: str) -> Finding:
    message = "\n  ".join([f"Wrong libraries: {versions}.", *lines])
    return Finding("libraries", FAIL, message, remedy)


def _remedy_for_misplaced(facts: NodeFacts, loaded: Loaded) -> str:
    return _foreign_remedy(facts, [file.path for file in loaded.libraries if not file.held_by])


def _misplaced(loaded: Loaded, lib_dirs: Dict[str, str]) -> List[str]:
    misplaced = []
    for name, lib_dir in lib_dirs.items():
        if not loaded.named(name):
            misplaced.append(f"lib{name} is not loaded; it belongs in {lib_dir}")
        for library in loaded.named(name):
            if lib_dir not in library.held_by:
                misplaced.append(f"{library.path} is loaded in place of the one in {lib_dir}")
    return misplaced


def _against_record(facts: NodeFacts, loaded: Loaded, record: Record) -> Finding:
    versions = f"built against UCX {record.ucx.version}, but loaded UCX {loaded.ucx_version}"
    if misplaced := _misplaced(loaded, record.lib_dirs):
        return wrong_libraries(versions, misplaced, _remedy_for_misplaced(facts, loaded))
    if version_numbers(record.ucx.version) != version_numbers(loaded.ucx_version):
        message = f"The UCX in {record.ucx.prefix} has been replaced: {versions}."
        package = facts.binding.spack_package
        remedy = f"Correct its version in packages.yaml, and install {package} again."
        return Finding("libraries", FAIL, message, remedy)
    return _right_libraries(loaded, f"from {record.ucx.prefix}, as built against")


def _against_run_path(facts: NodeFacts, loaded: Loaded) -> Finding:
    linked_dir = loaded.linked_dir
    if not linked_dir or (linked_dir.endswith(WHEEL_DIR) and LEAVE_WHEEL in facts.environment):
        return _right_libraries(
            loaded, "from one directory; what it was built against is not recorded"
        )
    if misplaced := _misplaced(loaded, dict.fromkeys(UCX_LIBRARIES, linked_dir)):
        linked = loaded.linked_version or "of an unknown version"
        versions = f"linked against UCX {linked}, but loaded UCX {loaded.ucx_version}"
        return wrong_libraries(versions, misplaced, _remedy_for_misplaced(facts, loaded))
    return _right_libraries(loaded, f"from {linked_dir}, as its run path says")


def _without_record(facts: NodeFacts, loaded: Loaded) -> Iterator[Finding]:
    files = loaded.named(*UCX_LIBRARIES)
    homes = sorted({os.path.dirname(file.path) for file in files})
    if not (loaded.named("ucp") and loaded.named("uct")):
        message = f"{facts.module} loaded no UCX library."
        yield Finding("libraries", FAIL, message, "Check that it is no namesake.")
    elif gone := [file.path for file in files if file.deleted]:
        message = f"{gone[0]} was replaced while it was being loaded."
        yield Finding("libraries", FAIL, message, "Check again when UCX's upgrade is over.")
    elif len(homes) > 1:
        lines = [f"UCX's libraries come from {' and '.join(homes)}."]
        lines += [f"{file.path} (UCX {file.version or 'of an unknown version'})" for file in files]
        yield Finding("libraries", FAIL, "\n  ".join(lines), _remedy_for_misplaced(facts, loaded))
    else:
        yield _against_run_path(facts, loaded)
        # With no record to go by, this is the commonest way to lose InfiniBand.
        if homes[0].endswith(WHEEL_DIR):
            message = f"{files[0].path} is from a libucx wheel, which has no InfiniBand."
            remedy = _wheel_remedy(facts.binding)
            if facts.sites_load_error:
                remedy = _foreign_remedy(facts, [])
            yield Finding("libraries", WARN, message, remedy)


def foreign_plugins(facts: NodeFacts) -> Iterator[Finding]:
    """Warns of plug-ins from another directory. EasyBuild's UCX-CUDA is one, and works."""
    if facts.ucx and facts.ucx.foreign_plugins:
        lines = ["Plug-ins were loaded from outside this UCX:", *facts.ucx.foreign_plugins]
        remedy = "Unless they were built for it, correct UCX_MODULE_DIR."
        if "UCX_MODULE_DIR" not in facts.environment:
            remedy = (
                "A moved UCX falls back on its old prefix. Mend its own plug-ins, or remove those."
            )
        yield Finding("libraries", WARN, "\n  ".join(lines), remedy)
