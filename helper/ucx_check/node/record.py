"""The build record: what a recipe built a binding against. It lies beside the binding."""

import json
import os
import sys
from pathlib import Path
from typing import Iterable, Mapping, Optional

from ..bindings import Binding
from ..facts.codec import decode
from ..facts.node import Record

# A binding's module lists its site-packages here, which outlasts a job that resets PYTHONPATH.
MODULES_VARIABLE = "PY_UCX_CHECK_PATH"


class RecordError(Exception):
    pass


def _read(path: Path) -> Record:
    try:
        _title, _, fields = path.read_text(encoding="utf-8").partition("\n")
        return decode(Record, json.loads(fields))
    except (OSError, ValueError, TypeError) as error:
        raise RecordError(f"{path}: {error}") from None


def _first(binding: Binding, directories: Iterable[str]) -> Optional[Record]:
    paths = (Path(directory, name) for directory in directories for name in binding.record_files)
    return next((_read(path) for path in paths if os.path.exists(path)), None)


def along_path(binding: Binding, environ: Mapping[str, str]) -> Optional[Record]:
    """Not sought beside the module that gets imported, since that may be another one."""
    listed = filter(None, environ.get(MODULES_VARIABLE, "").split(os.pathsep))
    return _first(binding, [*listed, *sys.path])


def beside(binding: Binding, module_file: str) -> Optional[Record]:
    """For a binding that is reached through links."""
    return _first(binding, [os.path.dirname(os.path.dirname(os.path.realpath(module_file)))])
