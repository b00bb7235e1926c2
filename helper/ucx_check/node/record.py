"""Reads the build record, in which a recipe has noted what it built a binding against."""

import json
import os
from pathlib import Path
from typing import Iterable, Mapping, Optional

from .. import choice
from ..bindings import Binding
from ..facts.codec import decode
from ..facts.node import Record


class RecordError(Exception):
    pass


def _read(path: Path) -> Record:
    try:
        _title, _, fields = path.read_text(encoding="utf-8").partition("\n")
        return decode(Record, json.loads(fields))
    except (OSError, ValueError, TypeError) as error:
        raise RecordError(f"{path}: {error}") from None


def _first(binding: Binding, directories: Iterable[str]) -> Optional[Record]:
    path = choice.record_file(binding, directories)
    return _read(path) if path else None


def along_path(binding: Binding, environ: Mapping[str, str]) -> Optional[Record]:
    """Returns the first record on the path, since the import may find another binding."""
    return _first(binding, choice.search_path(environ))


def beside(binding: Binding, module_file: str) -> Optional[Record]:
    """Returns the record beside the binding's real file, as when a view links to it."""
    return _first(binding, [os.path.dirname(os.path.dirname(os.path.realpath(module_file)))])
