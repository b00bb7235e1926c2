"""Edits a published release of a binding, so that it uses the spec's UCX and only that."""

import re
import shutil
from pathlib import Path
from typing import List, NamedTuple, Optional

from . import InstallError


class EditError(InstallError):
    """The source is not laid out as its release is known to be."""


class Edit(NamedTuple):
    path: str
    pattern: str
    replacement: str
    purpose: str
    # The replacement goes after what matches, which stays.
    appends: bool = False


# With this variable set, UCX-Py asks a GPU for neither its memory nor its BAR1. 0.1 is UCX's own.
GPU_GUARD = """
def _spare_gpus_that_report_no_memory():
    import os, pynvml
    try:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            pynvml.nvmlDeviceGetMemoryInfo(gpu), pynvml.nvmlDeviceGetBAR1MemoryInfo(gpu)
    except pynvml.NVMLError as error:
        if isinstance(error, pynvml.NVMLError_NotSupported):
            os.environ.setdefault("UCX_CUDA_COPY_MAX_REG_RATIO", "0.1")
_spare_gpus_that_report_no_memory()
del _spare_gpus_that_report_no_memory
"""
# The comments, the docstring and the __future__ imports, ahead of which no statement may stand.
MODULE_HEAD = r'\A(?:\s*(?:#.*|"""[\s\S]*?"""|from __future__ .*)\n)*'


def _within(minor: int, first: int, last: Optional[int] = None) -> bool:
    """Returns whether UCX-Py 0.`minor` is among the releases from 0.`first` to 0.`last`."""
    return first <= minor and (last is None or minor <= last)


def _no_wheel(path: str, module: str) -> Edit:
    # The code goes on to use the module unless its import raises.
    refusal = 'raise ModuleNotFoundError("this build is bound to the UCX of its Spack spec")'
    statement = rf"(?<=[ \t])import {module}(?=[ \t]*$)"
    return Edit(path, statement, refusal, "keep a libucx wheel from replacing the linked UCX")


def _shared_memory(module: str) -> Edit:
    # Without it, UCX gives the binding no shared memory (openucx/ucx#8477). It is not set in the
    # module file, from where it would reach every MPI program in the shell.
    setting = '\n__import__("os").environ.setdefault("UCX_MM_ERROR_HANDLING", "y")\n'
    return Edit(f"{module}/__init__.py", r"\Z", setting, "use shared memory within a host")


def edit_ucxx(site_dir: str, shared_memory: bool) -> None:
    """Applies the edits to UCXX's wheels, once they are installed."""
    # The second is for other packages, which call libucxx.load_library() themselves.
    edits = [_no_wheel("ucxx/__init__.py", "libucxx"), _no_wheel("libucxx/load.py", "libucx")]
    if shared_memory:
        edits.append(_shared_memory("ucxx"))
    for edit in edits:
        apply(edit, Path(site_dir))


def edits_for(minor: int, ucx_include_dir: str, shared_memory: bool = False) -> List[Edit]:
    edits = []
    if _within(minor, 16, 19):
        purpose = "listen on UCX 1.11 and later, which have no sockcm"
        edits.append(Edit("ucp/__init__.py", r'"sockcm"', '"rdmacm,tcp,sockcm"', purpose))
    if _within(minor, 20, 24):
        purpose = "read the version header of the spec's UCX"
        edits.append(Edit("setup.py", r"include_dirs\[0\]", ascii(ucx_include_dir), purpose))
    if _within(minor, 20):
        purpose = "survive the warnings that UCX 1.18 and later cause"
        edits.append(Edit("setup.py", r'"-Werror"', '"-Wno-error"', purpose))
    if _within(minor, 22, 43):
        purpose = "start on a GPU that does not report its memory"
        edits.append(Edit("ucp/__init__.py", MODULE_HEAD, GPU_GUARD, purpose, appends=True))
    if _within(minor, 34, 43):
        purpose = "start on a GPU that does not report BAR1, under pynvml 12 and later"
        error = r"pynvml\.nvml\.NVMLError_NotSupported"
        edits.append(Edit("ucp/__init__.py", error, "pynvml.NVMLError_NotSupported", purpose))
    if _within(minor, 38):
        edits += [_no_wheel(path, "libucx") for path in ("setup.py", "ucp/__init__.py")]
    if _within(minor, 39):
        purpose = "use a build backend that Spack has"
        backend = r"rapids_build_backend\.build\b"
        edits.append(Edit("pyproject.toml", backend, "setuptools.build_meta", purpose))
    if shared_memory:
        edits.append(_shared_memory("ucp"))
    return edits


def stray_directories(minor: int) -> List[str]:
    """Returns the directories that would be installed as packages, and collide in views."""
    strays = ["docs", "examples"] if _within(minor, 29) else []
    return strays + (["debug-tests"] if _within(minor, 29, 35) else [])


def apply(edit: Edit, tree: Path) -> None:
    path = tree / edit.path
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    matches = [
        match
        for match in re.finditer(edit.pattern, text, re.MULTILINE)
        if not text[: match.start()].rpartition("\n")[2].lstrip().startswith("#")
    ]
    if len(matches) != 1:
        raise _unexpected(
            f"The edit to {edit.path} that lets the binding {edit.purpose} must match exactly "
            f"once, but /{edit.pattern}/ matches {len(matches)} times."
        )
    start, end = matches[0].span()
    if edit.appends:
        start = end
    # A new file, in case this one is a link into the user's tree.
    path.unlink()
    path.write_text(text[:start] + edit.replacement + text[end:], encoding="utf-8")


def _unexpected(finding: str) -> EditError:
    return EditError(
        f"{finding}\nThis source differs from the published release. Check the archive or the "
        "`spack develop` tree; for a new release, revise helper/ucx_recipe/source_edits.py."
    )


def prepare(
    source: str, destination: str, minor: int, ucx_include_dir: str, shared_memory: bool = False
) -> None:
    """Copies `source` in place of `destination`, and edits the copy."""
    strays = stray_directories(minor)
    for name in strays:
        if not Path(source, name).is_dir():
            raise _unexpected(
                f"UCX-Py 0.{minor} has a {name}/ to leave out, but {source} has not."
            )
    # A developer's build/ may hold objects that were compiled against another UCX.
    left_out = strays + ["build"]
    # `spack develop` links the stage into the tree, and setuptools would install it.
    left_out += [link.name for link in Path(source).glob("build-*") if link.is_symlink()]
    # A failed build leaves its stage behind.
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(
        source,
        destination,
        symlinks=True,
        ignore=lambda directory, _: left_out if directory == source else [],
    )
    for edit in edits_for(minor, ucx_include_dir, shared_memory):
        apply(edit, Path(destination))
