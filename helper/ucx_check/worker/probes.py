"""A worker's roles that look at the node, and open no port."""

import importlib
import importlib.util
import os
import sys
from typing import Dict, List

from .. import libraries, protocol
from ..bindings import BINDINGS
from . import libucp, run_path
from .channel import Channel

NVML_NO_DRIVER = ("NVMLError_LibraryNotFound", "NVMLError_DriverNotLoaded")


def _is_installed(module: str) -> bool:
    # What an uninstall leaves behind is found too, as a namespace with no origin.
    spec = importlib.util.find_spec(module)
    return bool(spec and spec.origin)


def describe(channel: Channel) -> None:
    """Answers thrice, so that a crash loses only what was still to come."""
    asked = channel.request(protocol.Describe).bindings
    installed = list(filter(_is_installed, asked))
    channel.answer(protocol.Installed(installed))
    name = (installed or list(asked))[0]
    try:
        module = importlib.import_module(name)
        for further in asked[name]:
            importlib.import_module(further)
    except Exception:
        # For the log, which the finding quotes: a foreign UCX is the usual cause.
        for path in libraries.named("ucp", libraries.mapped()):
            print(f"loaded: {path} (UCX {libraries.version_beside(path) or '?'})", flush=True)
        raise
    version = module.get_ucx_version()
    channel.answer(
        protocol.Imported(
            version=getattr(module, "__version__", None),
            path=str(module.__file__),
            ucx_version=".".join(map(str, version)),
            libraries=libraries.mapped(),
            linked_dir=run_path.linked_ucx_dir(BINDINGS[name]),
        )
    )
    usable = libucp.usable_transports(*version[:2])
    channel.answer(protocol.Opened(usable, libraries.mapped(libraries.PLUGIN_NAME)))


def _pynvml_files() -> List[str]:
    """Every file that `import pynvml` could give, the winner first."""
    files: Dict[str, str] = {}
    for directory in sys.path:
        for name in ("pynvml/__init__.py", "pynvml.py"):
            path = os.path.join(directory, name)
            if os.path.isfile(path):
                files.setdefault(os.path.realpath(path), path)
    return list(files.values())


def gpus(channel: Channel) -> None:
    channel.answer(protocol.PynvmlFiles(_pynvml_files()))
    pynvml = importlib.import_module("pynvml")
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if type(error).__name__ not in NVML_NO_DRIVER:
            raise
        channel.answer(protocol.Gpus([], has_driver=False))
        return
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    # Older releases give bytes.
    names = [os.fsdecode(pynvml.nvmlDeviceGetName(handle)) for handle in handles]
    channel.answer(protocol.Gpus(names, has_driver=True))
