"""The low layer of each binding, behind one interface.

Each adapter has a UCX context of its own, so that a user's `ucxx.init()` is left alone.
"""

import abc
import functools
import importlib
import importlib.util
import os
import re
from typing import Any, Dict, List, Optional, Sequence, Type

import dask.config

SETTING = "ucx-dask.binding"
OLDEST_UCX_PY = [0, 22]
# Before it, a context cannot be given settings for its transports.
OLDEST_UCX = (1, 12)


class Request(abc.ABC):
    """UCX may use its buffer until it has ended, even after it was cancelled."""

    @abc.abstractmethod
    def has_ended(self) -> bool:
        """Whether UCX is done with it."""

    @abc.abstractmethod
    def error(self) -> Optional[str]:
        """Once it has ended."""


class Adapter(abc.ABC):
    binding: str
    low_layer: str

    # Readable when there is something to progress, once `arm` has returned True.
    descriptor: int
    address: bytes

    def __init__(self, settings: Dict[str, str]) -> None:
        self._api = self.api()
        self._array = importlib.import_module(self.low_layer.rpartition(".")[0] + ".arr").Array
        features = (self._api.Feature.TAG, self._api.Feature.WAKEUP)
        self._context = self._api.UCXContext(settings, features)
        self._worker = self._api.UCXWorker(self._context)

    @classmethod
    def api(cls) -> Any:
        return importlib.import_module(cls.low_layer)

    @functools.cached_property
    def gpu_transports(self) -> List[str]:
        """Those that UCX has opened. None of them counts if the binding refuses GPU memory."""
        found = re.findall(r"\b(cuda_\w+)/", self._context_text())
        return found if self._context.cuda_support else []

    @abc.abstractmethod
    def _context_text(self) -> str:
        """UCX's own description of the context."""

    def progress(self) -> None:
        self._worker.progress()

    def arm(self) -> bool:
        return bool(self._worker.arm())

    @abc.abstractmethod
    def connect(self, address: bytes) -> Any:
        """An endpoint that reports its peer's death."""

    @abc.abstractmethod
    def send(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
        """Starts to send."""

    @abc.abstractmethod
    def receive(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
        """Starts to receive."""

    @abc.abstractmethod
    def close(self, endpoint: Any, unfinished: Sequence[Any]) -> bool:
        """Never waits for the peer. False if it must be called again when the requests end."""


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

    def __init__(self, settings: Dict[str, str]) -> None:
        super().__init__(settings)
        self._worker.init_blocking_progress_mode()
        self.descriptor = self._worker.epoll_file_descriptor
        self.address = self._worker.address.tobytes()

    def _context_text(self) -> str:
        return str(self._context.info)

    def connect(self, address: bytes) -> Any:
        peer = self._api.UCXAddress.create_from_buffer(address)
        return self._api.UCXEndpoint.create_from_worker_address(self._worker, peer, True)

    def send(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
        return _UcxxRequest(endpoint.tag_send(self._array(buffer), self._api.UCXXTag(tag)))

    def receive(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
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

    def __init__(self, settings: Dict[str, str]) -> None:
        super().__init__(settings)
        self.descriptor = self._worker.init_blocking_progress_mode()
        self.address = bytes(self._worker.get_address())

    def _context_text(self) -> str:
        return str(self._context.info())

    def connect(self, address: bytes) -> Any:
        peer = self._api.UCXAddress.from_buffer(address)
        return self._api.UCXEndpoint.create_from_worker_address(self._worker, peer, True)

    def send(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
        array = self._array(buffer)
        return _UcxPyRequest(self._api.tag_send_nb, endpoint, array, buffer.nbytes, tag)

    def receive(self, endpoint: Any, buffer: memoryview, tag: int) -> Request:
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


@functools.lru_cache(maxsize=None)
def load() -> Type[Adapter]:
    """Imports the first binding that is installed, or the one that the setting names."""
    chosen = str(dask.config.get(SETTING, None) or "").strip().lower()
    if chosen and chosen not in ADAPTERS:
        raise ImportError(f"{SETTING} is {chosen!r}, and must be {' or '.join(ADAPTERS)}")
    name = chosen or next(filter(importlib.util.find_spec, ADAPTERS), None)
    if not name:
        raise ImportError("neither UCXX nor UCX-Py is installed")
    # The bindings set it after UCX has read it, which then warns of it in each worker's log.
    os.environ.setdefault("UCX_MEMTYPE_CACHE", "n")
    version = importlib.import_module(name).__version__
    if [int(number) for number in version.split(".")[:2]] < OLDEST_UCX_PY:
        raise ImportError(f"UCX-Py {version} is older than 0.22")
    if tuple(ADAPTERS[name].api().get_ucx_version()) < OLDEST_UCX:
        raise ImportError("its UCX is older than 1.12")
    return ADAPTERS[name]
