"""Chooses the binding to use. The check and tls+ucx:// both follow this one rule.

One that the user has named comes first. Next comes the one whose module is loaded, and then UCXX.
"""

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Iterable, List, Mapping, Optional

from .bindings import BINDINGS, UCX_PY, Binding

# A binding's module lists its site-packages here, which outlasts a job that resets PYTHONPATH.
MODULES_VARIABLE = "PY_UCX_CHECK_PATH"


def module_name(text: str) -> str:
    """Returns the module for a binding's name as people type it."""
    name = text.strip().lower()
    return UCX_PY.module if re.fullmatch(r"(py-)?ucx[-_]?py", name) else name.replace("py-", "", 1)


def record_file(binding: Binding, directories: Iterable[str]) -> Optional[Path]:
    paths = (Path(directory, name) for directory in directories for name in binding.record_files)
    return next(filter(os.path.exists, paths), None)


def search_path(environ: Mapping[str, str]) -> List[str]:
    return [*filter(None, environ.get(MODULES_VARIABLE, "").split(os.pathsep)), *sys.path]


def in_order(modules: Iterable[str], environ: Mapping[str, str]) -> List[str]:
    """Sorts the bindings, so that one with a build record on the path comes first."""
    return sorted(modules, key=lambda name: not record_file(BINDINGS[name], search_path(environ)))


def is_installed(module: str) -> bool:
    # What an uninstall leaves behind is found too, as a namespace with no origin.
    spec = importlib.util.find_spec(module)
    return bool(spec and spec.origin)


def preferred_binding() -> Optional[str]:
    return next(filter(is_installed, in_order(BINDINGS, os.environ)), None)
