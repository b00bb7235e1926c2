"""The build record: what a recipe built a binding against. It lies beside the binding."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, Optional, Union

from .bindings import Binding
from .protocol import decode

# A binding's module lists its site-packages here, which outlasts a job that resets PYTHONPATH.
MODULES_VARIABLE = "PY_UCX_CHECK_PATH"


class RecordError(Exception):
    """Its arguments are the cause and the remedy."""


@dataclass
class BuiltUcx:
    version: str
    prefix: str
    features: List[str]


@dataclass
class Record:
    binding_dir: str
    ucx: BuiltUcx
    # For each library, such as ucp or hwloc.
    lib_dirs: Dict[str, str]
    notes: List[str]
    # Older records have none.
    variants: Dict[str, Union[bool, str]] = field(default_factory=dict)


def _read(path: Path, binding: Binding) -> Record:
    try:
        _title, _, fields = path.read_text(encoding="utf-8").partition("\n")
        return decode(Record, json.loads(fields))
    except (OSError, ValueError, TypeError) as error:
        raise RecordError(
            f"Cannot read the build record {path}: {error}",
            f"Let users read it, or install {binding.spack_package} again.",
        ) from None


def _first(binding: Binding, directories: Iterable[str]) -> Optional[Record]:
    paths = (Path(directory, name) for directory in directories for name in binding.record_files)
    return next((_read(path, binding) for path in paths if os.path.exists(path)), None)


def along_path(binding: Binding, environ: Mapping[str, str]) -> Optional[Record]:
    """Not sought beside the module that gets imported, since that may be another one."""
    listed = filter(None, environ.get(MODULES_VARIABLE, "").split(os.pathsep))
    return _first(binding, [*listed, *sys.path])


def beside(binding: Binding, module_file: str) -> Optional[Record]:
    """For a binding that is reached through links."""
    return _first(binding, [os.path.dirname(os.path.dirname(os.path.realpath(module_file)))])
