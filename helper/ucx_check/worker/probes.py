"""Holds the roles of a worker that look at the node, and open no port."""

import contextlib
import ctypes
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Dict, List, Optional, Set

from .. import choice
from ..bindings import BINDINGS, LEAVE_WHEEL, WHEEL_DIR
from ..facts.node import Gpus
from ..system import libc, libraries, libucp, run_path
from . import cuda, protocol
from .channel import Channel, error_text

NVML_NO_DRIVER = ("NVMLError_LibraryNotFound", "NVMLError_DriverNotLoaded")


def _libucp_tried(error: Optional[Exception]) -> Optional[str]:
    # The loader takes back all that it loaded for a module whose symbol is missing.
    if "undefined symbol: uc" in str(error):
        with contextlib.suppress(OSError):
            ctypes.CDLL("libucp.so.0")
    return next(iter(libraries.named("ucp", libraries.mapped())), None)


def _sites_load_error() -> Optional[str]:
    """Returns why the site's UCX does not load, which the libucx wheel hides."""
    directories = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    wheels = [path for path in libraries.mapped() if os.path.dirname(path).endswith(WHEEL_DIR)]
    if LEAVE_WHEEL not in os.environ or not wheels:
        return None
    directories += [os.path.dirname(path) for path in libraries.mapped() if path not in wheels]
    for directory in filter(None, directories):
        for name in map(libraries.name_of, wheels):
            file = os.path.join(directory, f"lib{name}.so.0")
            if os.path.exists(file) and (error := libc.load_error(file)):
                return f"{file} does not load: {error}"
    return None


def _import(channel: Channel, name: str, further: List[str]) -> ModuleType:
    try:
        modules = [importlib.import_module(each) for each in [name, *further]]
    except Exception as error:
        channel.answer(protocol.Attempted(_libucp_tried(error), _sites_load_error()))
        raise
    channel.answer(protocol.Attempted(_libucp_tried(None), _sites_load_error()))
    return modules[0]


def _imported(module: ModuleType, users: Set[str]) -> protocol.Imported:
    found = protocol.Imported(
        version=getattr(module, "__version__", None),
        path=str(module.__file__),
        ucx_version=".".join(map(str, module.get_ucx_version())),
        libraries=libraries.mapped(),
        linked_dir=run_path.linked_ucx_dir(BINDINGS[module.__name__]),
        settings={k: v for k, v in os.environ.items() if k.startswith("UCX_") and k not in users},
        modules={
            name: path
            for name, each in list(sys.modules.items())
            if name.isidentifier()
            and name not in ("__main__", "ucx_check")
            and isinstance(path := getattr(each, "__file__", None), str)
        },
    )
    try:
        found.address = module.get_address()
    except Exception as error:
        found.address_error = error_text(error)
    return found


def _plugin_errors() -> Dict[str, str]:
    """Returns the error of each plug-in that does not load. UCX skips those in silence."""
    loaded = {os.path.realpath(path) for path in libraries.mapped(libraries.PLUGIN_NAME)}
    directory = Path(libraries.named("uct", libraries.mapped())[0]).with_name("ucx")
    errors = {}
    for path in map(str, sorted(directory.glob("libuc[tm]_*.so.0"))):
        if os.path.realpath(path) not in loaded:
            if error := libc.load_error(path):
                errors[path] = error
    return errors


def describe(channel: Channel) -> None:
    """Describes the binding step by step, so that a crash loses only the later answers."""
    request = channel.request(protocol.Describe)
    users = set(os.environ)
    installed = list(filter(choice.is_installed, request.bindings))
    channel.answer(protocol.Installed(installed))
    for name in request.first:
        importlib.import_module(name)
    channel.answer(protocol.Started())
    name = (installed or list(request.bindings))[0]
    module = _import(channel, name, request.bindings[name])
    channel.answer(_imported(module, users))
    usable = libucp.usable_transports(*module.get_ucx_version()[:2])
    channel.answer(protocol.Opened(usable, libraries.mapped(libraries.PLUGIN_NAME)))
    channel.answer(protocol.PluginErrors(_plugin_errors()))


def _pynvml_files() -> List[str]:
    """Returns every file that `import pynvml` could give, with the one that it gives first."""
    files: Dict[str, str] = {}
    for directory in sys.path:
        for name in ("pynvml/__init__.py", "pynvml.py"):
            path = os.path.join(directory, name)
            if os.path.isfile(path):
                files.setdefault(os.path.realpath(path), path)
    return list(files.values())


def _nvml_gpus() -> Gpus:
    pynvml = importlib.import_module("pynvml")
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if type(error).__name__ not in NVML_NO_DRIVER:
            raise
        return Gpus([], has_driver=False)
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    # Older releases give bytes.
    names = [os.fsdecode(pynvml.nvmlDeviceGetName(handle)) for handle in handles]
    return Gpus(names, has_driver=True)


def gpus(channel: Channel) -> None:
    channel.answer(protocol.PynvmlFiles(_pynvml_files()))
    with channel:
        channel.answer(_nvml_gpus())
    channel.answer(cuda.devices())
