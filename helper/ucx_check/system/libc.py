"""Wraps the few calls of the C library that Python lacks."""

import ctypes
import os
import signal
from typing import Any, Callable, Optional

PR_SET_PDEATHSIG = 1

_LIBC = ctypes.CDLL(None)


def declared(
    library: ctypes.CDLL, name: str, result: Optional[type], *arguments: type
) -> Callable[..., Any]:
    """Returns the function with its types, without which ctypes would cut a pointer to an int."""
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


_prctl = declared(_LIBC, "prctl", ctypes.c_int, ctypes.c_int, ctypes.c_ulong)
_open_memstream = declared(_LIBC, "open_memstream", *[ctypes.c_void_p] * 3)
_free = declared(_LIBC, "free", None, ctypes.c_void_p)
_fclose = declared(_LIBC, "fclose", ctypes.c_int, ctypes.c_void_p)
_dlopen = declared(_LIBC, "dlopen", ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
_dlerror = declared(_LIBC, "dlerror", ctypes.c_char_p)
_setbuf = declared(_LIBC, "setbuf", None, ctypes.c_void_p, ctypes.c_char_p)


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def unbuffer_stdout() -> None:
    """Unbuffers C's stdout, so that UCX's last log lines survive a crash or a kill."""
    _setbuf(ctypes.c_void_p.in_dll(_LIBC, "stdout"), None)


def load_error(library: str) -> Optional[str]:
    """Loads a library lazily, as UCX does and ctypes cannot, and returns any error."""
    return None if _dlopen(os.fsencode(library), os.RTLD_LAZY) else os.fsdecode(_dlerror())


def written_by(write: Callable[[int], object]) -> str:
    """Returns what `write` prints to the FILE that it is given."""
    text, size = ctypes.c_void_p(), ctypes.c_size_t()
    stream = _open_memstream(ctypes.byref(text), ctypes.byref(size))
    write(stream)
    _fclose(stream)
    try:
        return ctypes.string_at(text, size.value).decode(errors="replace")
    finally:
        _free(text)
