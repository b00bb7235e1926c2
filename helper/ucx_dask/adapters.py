"""Puts the low layer of each binding behind one interface.

Each adapter has a UCX context of its own, so that a user's `ucxx.init()` is left alone.
"""

import abc
import importlib
import re
import sys
import threading
from typing import Any, Dict, List, Optional, Sequence, Type

from packaging.version import Version

from . import config, cuda, limits, settings
from .causes import RUN_THE_CHECK, Cause, Kind, NoLane

OLDEST_UCX_PY = "0.22"
# Before it, a context cannot be given settings for its transports.
OLDEST_UCX = (1, 12)
# The size for which UCX is asked which transports it takes.
TYPICAL_FRAME = 1 << 20

# The environment is changed while a binding loads, and a process may have several engines.
loading = threading.Lock()


class Request(abc.ABC):
    """This is one send or receive. UCX may use its buffer until it ends, even if cancelled."""

    @abc.abstractmethod
    def has_ended(self) -> bool:
        """Returns whether UCX is done with the buffer."""

    @abc.abstractmethod
    def error(self) -> Optional[str]:
        """Returns UCX's words for the failure of a request that has ended, or None."""


class Adapter(abc.ABC):
    """An adapter owns a UCX context and worker. Only the driver's thread calls its methods."""

    binding: str
    low_layer: str

    # Readable when there is something to progress, once `arm` has returned True.
    descriptor: int
    address: bytes

    def __init__(self, chosen: Dict[str, str], piece_bytes: Optional[int]) -> None:
        self._api, self.piece_bytes = importlib.import_module(self.low_layer), piece_bytes
        self._array = importlib.import_module(self.low_layer.rpartition(".")[0] + ".arr").Array
        features = (self._api.Feature.TAG, self._api.Feature.WAKEUP)
        self._context = self._api.UCXContext(dict(chosen), features)
        self._worker = self._api.UCXWorker(self._context)
        opened = re.findall(r"(?m)^#\s+resource\s.*\s(\S+/\S+)$", self._context_text())
        # None of them counts if the binding refuses GPU memory.
        names = [each.partition("/")[0] for each in opened if self._context.cuda_support]
        self.gpu_transports = [name for name in names if name.startswith("cuda_")]
        self.has_gpudirect = "cuda_copy" in names and self._adapters_take_gpu_memory(opened)
        self.description = {
            **describe_binding(self.binding),
            "settings": chosen,
            "transports": opened,
        }

    def _adapters_take_gpu_memory(self, opened: List[str]) -> bool:
        from ucx_check.facts import transports
        from ucx_check.system import libucp

        devices = {each.split("/")[1].split(":")[0] for each in transports.matching("ib", opened)}
        return bool(devices and devices & set(libucp.gpu_memory_domains(self._context.handle)))

    def transports_of(self, endpoint: Any) -> Optional[List[str]]:
        """Returns the transports that carry a large frame, or None if UCX does not tell."""
        from ucx_check.facts import transports

        return transports.used(self._endpoint_text(endpoint), [TYPICAL_FRAME], None)

    @abc.abstractmethod
    def _context_text(self) -> str:
        """Returns UCX's own description of the context."""

    @abc.abstractmethod
    def _endpoint_text(self, endpoint: Any) -> str:
        """Returns UCX's own description of the endpoint."""

    def progress(self) -> None:
        self._worker.progress()

    def arm(self) -> bool:
        return bool(self._worker.arm())

    @abc.abstractmethod
    def connect(self, address: bytes) -> Any:
        """Returns an endpoint that reports its peer's death."""

    @abc.abstractmethod
    def send(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        """Starts to send the buffer under the tag."""

    @abc.abstractmethod
    def receive(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        """Starts to receive the message of that tag into the buffer."""

    @abc.abstractmethod
    def close(self, endpoint: Any, unfinished: Sequence[Any]) -> bool:
        """Closes the endpoint, and never waits for the peer. False means to call it again."""


class _UcxxRequest(Request):
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def has_ended(self) -> bool:
        return bool(self._handle.completed)

    def error(self) -> Optional[str]:
        try:
            self._handle.check_error()
        except Exception as error:
            return str(error)
        return None


class Ucxx(Adapter):
    binding, low_layer = "ucxx", "ucxx._lib.libucxx"

    def __init__(self, chosen: Dict[str, str], piece_bytes: Optional[int]) -> None:
        super().__init__(chosen, piece_bytes)
        self._worker.init_blocking_progress_mode()
        self.descriptor = self._worker.epoll_file_descriptor
        self.address = self._worker.address.tobytes()

    def _context_text(self) -> str:
        return str(self._context.info)

    def _endpoint_text(self, endpoint: Any) -> str:
        from ucx_check.system import libucp

        return libucp.endpoint_text(endpoint.handle)

    def connect(self, address: bytes) -> Any:
        peer = self._api.UCXAddress.create_from_buffer(address)
        return self._api.UCXEndpoint.create_from_worker_address(self._worker, peer, True)

    def send(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        return _UcxxRequest(endpoint.tag_send(self._array(buffer), self._api.UCXXTag(tag)))

    def receive(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        return _UcxxRequest(endpoint.tag_recv(self._array(buffer), self._api.UCXXTag(tag)))

    def close(self, endpoint: Any, unfinished: Sequence[Any]) -> bool:
        endpoint.close_blocking()
        return True


class _UcxPyRequest(Request):
    def __init__(self, start: Any, *arguments: object) -> None:
        self._outcome: List[Optional[Exception]] = []
        # The callback does not name this object, or a cycle would keep the buffer alive.
        outcome = self._outcome
        self.handle = start(*arguments, lambda _, error, *__: outcome.append(error))
        if self.handle is None:
            outcome.append(None)

    def has_ended(self) -> bool:
        return bool(self._outcome)

    def error(self) -> Optional[str]:
        return None if self._outcome[0] is None else str(self._outcome[0])


class UcxPy(Adapter):
    binding, low_layer = "ucp", "ucp._libs.ucx_api"

    def __init__(self, chosen: Dict[str, str], piece_bytes: Optional[int]) -> None:
        super().__init__(chosen, piece_bytes)
        self.descriptor = self._worker.init_blocking_progress_mode()
        self.address = bytes(self._worker.get_address())

    def _context_text(self) -> str:
        return str(self._context.info())

    def _endpoint_text(self, endpoint: Any) -> str:
        return str(endpoint.info())

    def connect(self, address: bytes) -> Any:
        peer = self._api.UCXAddress.from_buffer(address)
        return self._api.UCXEndpoint.create_from_worker_address(self._worker, peer, True)

    def send(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        array = self._array(buffer)
        return _UcxPyRequest(self._api.tag_send_nb, endpoint, array, buffer.nbytes, tag)

    def receive(self, endpoint: Any, buffer: Any, tag: int) -> Request:
        array = self._array(buffer)
        return _UcxPyRequest(self._api.tag_recv_nb, self._worker, array, buffer.nbytes, tag)

    def close(self, endpoint: Any, unfinished: Sequence[Any]) -> bool:
        for request in unfinished:
            if not request.has_ended():
                self._worker.request_cancel(request.handle)
        # It flushes the endpoint, and would block on what a silent peer does not take.
        if not all(request.has_ended() for request in unfinished):
            return False
        endpoint.close()
        return True


ADAPTERS: Dict[str, Type[Adapter]] = {adapter.binding: adapter for adapter in (Ucxx, UcxPy)}


def _ucx_libraries() -> List[str]:
    from ucx_check.system import libraries

    return [path for path in libraries.mapped() if libraries.name_of(path).startswith("uc")]


def describe_binding(name: str) -> Dict[str, Any]:
    """Describes a binding that has been imported, and the UCX that it has loaded."""
    module = sys.modules[name]
    return {
        "binding": name,
        "binding_version": module.__version__,
        "version": ".".join(map(str, module.get_ucx_version())),
        "libraries": _ucx_libraries(),
    }


def chosen_binding() -> str:
    """Returns the module of the binding to use, by the rule that the check follows too."""
    from ucx_check import choice

    named = choice.module_name(config.text(config.BINDING))
    if named and named not in ADAPTERS:
        raise ImportError(f"{config.BINDING} is {named!r}, and must be {' or '.join(ADAPTERS)}")
    if name := named or choice.preferred_binding():
        return name
    raise ImportError("neither UCXX nor UCX-Py is installed")


def load() -> Type[Adapter]:
    """Imports the binding, or raises ImportError with the reason why it cannot serve."""
    adapter = ADAPTERS[chosen_binding()]
    with loading, settings.loading_ucx():
        version = importlib.import_module(adapter.binding).__version__
        if Version(version).release < Version(OLDEST_UCX_PY).release:
            raise ImportError(f"UCX-Py {version} is older than {OLDEST_UCX_PY}")
        if tuple(importlib.import_module(adapter.low_layer).get_ucx_version()) < OLDEST_UCX:
            raise ImportError("its UCX is older than 1.12")
    return adapter


def start(within_node: bool, is_worker: bool, pinning: limits.Pinning) -> Adapter:
    """Loads and starts UCX in this thread, or raises NoLane."""
    try:
        was_imported = any(name in sys.modules for name in ADAPTERS)
        # With a context, UCX knows the GPU's place, and takes the adapter nearest to it.
        with_gpu = is_worker and cuda.bind_own_device()
        adapter = load()
        api = importlib.import_module(adapter.low_layer)
        with loading:
            chosen = settings.for_context(
                api.get_current_options(),
                tuple(api.get_ucx_version()),
                _ucx_libraries(),
                within_node,
                with_gpu,
                pinning,
                was_imported,
            )
            return adapter(chosen, pinning.piece_bytes)
    except NoLane:
        raise
    except Exception as error:
        cause = Cause(Kind.CANNOT_START, f"UCX does not start: {error}", RUN_THE_CHECK)
        raise NoLane(limits.explain(cause)) from None
