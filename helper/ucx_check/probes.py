"""A worker's roles that look at the node, and open no port."""

import ctypes
import importlib
import importlib.util
import os
import re
import struct
import sys
import tempfile
from typing import Any, Callable, Dict, List

from . import libraries, run_path

Answer = Callable[[Dict[str, Any]], None]

UCP_PARAM_FIELD_FEATURES = UCP_FEATURE_TAG = 1
NVML_NO_DRIVER = ("NVMLError_LibraryNotFound", "NVMLError_DriverNotLoaded")


def _libucp() -> ctypes.CDLL:
    return ctypes.CDLL(libraries.named("ucp", libraries.mapped())[0])


def ucx_text(function: str, handle: int) -> str:
    """What one of the loaded UCX's print_info functions writes about a handle."""
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    with tempfile.TemporaryFile() as file:
        stream = ctypes.c_void_p(libc.fdopen(os.dup(file.fileno()), b"w"))
        getattr(_libucp(), function)(ctypes.c_void_p(handle), stream)
        libc.fclose(stream)
        file.seek(0)
        return file.read().decode(errors="replace")


def _usable_transports(major: int, minor: int) -> List[str]:
    """Asked of the loaded library, since `ucx_info -d` may load another, and ignores UCX_TLS."""
    ucp_params = struct.pack("QQ240x", UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG)
    context = ctypes.c_void_p()
    _libucp().ucp_init_version(major, minor, ucp_params, None, ctypes.byref(context))
    if not context.value:
        return []
    text = ucx_text("ucp_context_print_info", context.value)
    return re.findall(r"(?m)^#\s+resource\s.*\s(\S+/\S+)$", text)


def describe(answer: Answer, bindings: List[str], extra_modules: Dict[str, List[str]]) -> None:
    """Answers thrice, so that a crash loses only what was still to come."""
    installed = [name for name in bindings if _is_installed(name)]
    answer({"installed": installed})
    name = (installed or bindings)[0]
    try:
        binding = importlib.import_module(name)
        for module in extra_modules.get(name, []):
            importlib.import_module(module)
    except Exception:
        # For the log, which the finding quotes: a foreign UCX is the usual cause.
        for path in libraries.named("ucp", libraries.mapped()):
            print(f"loaded: {path} (UCX {libraries.version_beside(path) or '?'})", flush=True)
        raise
    version = binding.get_ucx_version()
    answer(
        {
            "binding_version": getattr(binding, "__version__", None),
            "binding_path": binding.__file__,
            "ucx_version": ".".join(map(str, version)),
            "libraries": libraries.mapped(),
            "linked_dir": run_path.linked_ucx_dir(),
        }
    )
    usable = _usable_transports(*version[:2])
    answer({"usable": usable, "plugins": libraries.mapped(libraries.PLUGIN_NAME)})


def _is_installed(module: str) -> bool:
    # What an uninstall leaves behind is found too, as a namespace with no origin.
    spec = importlib.util.find_spec(module)
    return bool(spec and spec.origin)


def _pynvml_files() -> List[str]:
    """Every file that `import pynvml` could give, the winner first."""
    files: Dict[str, str] = {}
    for directory in sys.path:
        for name in ("pynvml/__init__.py", "pynvml.py"):
            path = os.path.join(directory, name)
            if os.path.isfile(path):
                files.setdefault(os.path.realpath(path), path)
    return list(files.values())


def gpus(answer: Answer) -> None:
    answer({"files": _pynvml_files()})
    pynvml = importlib.import_module("pynvml")
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if type(error).__name__ not in NVML_NO_DRIVER:
            raise
        answer({"names": [], "driver": False})
        return
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    # Older releases give bytes.
    names = [os.fsdecode(pynvml.nvmlDeviceGetName(handle)) for handle in handles]
    answer({"names": names, "driver": True})


ROLES: Dict[str, Callable[..., None]] = {"describe": describe, "gpus": gpus}
