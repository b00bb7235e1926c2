"""The few calls of the C library that Python lacks."""

import ctypes
import os
import signal
import tempfile
from typing import Any, Callable, Optional

PR_SET_PDEATHSIG = 1

_LIBC = ctypes.CDLL(None)


def declared(
    library: ctypes.CDLL, name: str, result: Optional[type], *arguments: type
) -> Callable[..., Any]:
    """Without its types, ctypes would cut a pointer down to an int."""
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


_prctl = declared(_LIBC, "prctl", ctypes.c_int, ctypes.c_int, ctypes.c_ulong)
_fdopen = declared(_LIBC, "fdopen", ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)
_fclose = declared(_LIBC, "fclose", ctypes.c_int, ctypes.c_void_p)
_fflush = declared(_LIBC, "fflush", ctypes.c_int, ctypes.c_void_p)


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def flush_all_streams() -> None:
    _fflush(None)


def written_by(write: Callable[[int], object]) -> str:
    """What `write` prints to the FILE that it is given."""
    with tempfile.TemporaryFile() as file:
        stream = _fdopen(os.dup(file.fileno()), b"w")
        write(stream)
        _fclose(stream)
        file.seek(0)
        return file.read().decode(errors="replace")
