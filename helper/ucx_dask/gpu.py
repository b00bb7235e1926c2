"""CuPy's arrays between workers. Dask's own serializers for them need numba.

The frame of an array is the array itself, until the comm asks for `outgoing`. What may wait for a
GPU is meant for a thread, since a kernel can outlast a heartbeat.
"""

import contextlib
import contextvars
import copyreg
import functools
import importlib
import importlib.util
import pickle
import sys
from typing import (
    Any,
    Collection,
    Dict,
    Iterator,
    List,
    NamedTuple,
    NoReturn,
    Optional,
    Sequence,
    Tuple,
)

from distributed.protocol import dask_serialize, register_serialization_family
from distributed.protocol.utils import host_array

FAMILY = "tls+ucx cupy"
SERIALIZERS = (FAMILY, "dask", "pickle")
# The first that the worker sees. Before 1.19, UCX serves one GPU in a process.
OWN_DEVICE = 0
PROBE = bytes(range(256)) * 256

# Of `traffic()["ucx"]`, what left straight from GPU memory.
bytes_sent = 0

Header = Dict[str, Any]


class Detour(NamedTuple):
    """Why GPU memory goes through the host."""

    cause: str
    remedy: str


ON_ANOTHER_GPU = Detour(
    "they are not on their worker's first GPU", "Start a worker for each GPU, as dask-cuda does."
)
PICKLED = Detour(
    "they are inside an object that Dask pickles",
    "Return them from their tasks bare, or directly in a list, tuple or dict.",
)
NOT_CUPYS = Detour("they are cuDF's or rmm's", "Only CuPy's arrays can go from GPU to GPU.")

# While a message for a worker is serialized: at most how many bytes go to the host, and why.
Copies = List[Tuple[int, Detour]]
_copies: contextvars.ContextVar[Optional[Copies]] = contextvars.ContextVar("copies", default=None)


def _cupy() -> Any:
    return importlib.import_module("cupy")


def is_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


@functools.lru_cache(maxsize=None)
def has_cupy() -> bool:
    return "cupy" in sys.modules or bool(importlib.util.find_spec("cupy"))


def of_the_nodes(cause: str) -> Detour:
    remedy = "Run `ucx-py-check --require-gpu` on the nodes. The workers' logs name them."
    return Detour(cause, remedy)


def obstacle(ours: Collection[str], theirs: Collection[str], same_node: bool) -> Optional[Detour]:
    """Why UCX must not get GPU memory, given the transports of each end."""
    # Without the first it takes it for the host's, and crashes. Without the second it crawls.
    for needed in ["cuda_copy", *(["cuda_ipc"] if same_node else [])]:
        if needed not in ours or needed not in theirs:
            return of_the_nodes(
                f"one of the workers has no GPU, no CuPy, or a UCX without {needed}"
            )
    return None


class StrandedArray:
    """A CuPy array on a worker that cannot hold it. Using it fails the task, with the cause.

    Dask would retry a transfer that raises for ever, and may pass this copy on to other workers.
    """

    def __init__(self, layout: Header, data: Any, cause: str) -> None:
        self.layout, self.data, self._cause = layout, memoryview(data), cause

    def __repr__(self) -> str:
        return (
            f"A CuPy array has come to a process that cannot put it on a GPU ({self._cause}). "
            "Run the task on a worker with a free GPU, or call .get() for a NumPy array."
        )

    def get(self) -> Any:
        dtype, order = pickle.loads(self.layout["dtype"]), self.layout["order"]
        numpy = importlib.import_module("numpy")
        return numpy.ndarray(self.layout["shape"], dtype, self.data, order=order).copy(order)

    def __sizeof__(self) -> int:
        return self.data.nbytes

    def __reduce__(self) -> Tuple[Any, ...]:
        return _loads, ({"layout": self.layout}, [bytearray(self.data)])

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(repr(self))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(repr(self))


for _name in "add sub mul matmul truediv floordiv mod pow and or xor".split():
    setattr(StrandedArray, f"__{_name}__", StrandedArray._refuse)
    setattr(StrandedArray, f"__r{_name}__", StrandedArray._refuse)
for _name in (
    "array array_ufunc array_function getitem len bool abs neg eq ne lt le gt ge"
).split():
    setattr(StrandedArray, f"__{_name}__", StrandedArray._refuse)


def _dumps(value: Any) -> Tuple[Header, List[Any]]:
    if type(value) is StrandedArray:
        layout, frame = value.layout, value.data
    elif is_array(value):
        order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
        layout = {"shape": value.shape, "dtype": pickle.dumps(value.dtype), "order": order}
        frame = value
    else:
        copies = _copies.get()
        if copies is not None and type(value).__module__.partition(".")[0] in ("cudf", "rmm"):
            # Their sizes show only in their frames.
            copies.append((sys.maxsize, NOT_CUPYS))
        raise NotImplementedError
    # This also keeps Dask from splitting the frame.
    return {"layout": layout, "compression": (False,)}, [frame]


def _uploaded(data: Any) -> Any:
    cupy = _cupy()
    flat = cupy.asarray(importlib.import_module("numpy").frombuffer(data, "u1"))
    # A task may read it on another stream.
    cupy.cuda.get_current_stream().synchronize()
    return flat


def _loads(header: Header, frames: Sequence[Any]) -> Any:
    layout, (frame,) = header["layout"], frames
    try:
        flat = frame if is_array(frame) else _uploaded(frame)
    except Exception as error:
        return StrandedArray(layout, frame, f"{type(error).__name__}: {error}")
    dtype = pickle.loads(layout["dtype"])
    return _cupy().ndarray(tuple(layout["shape"]), dtype, flat.data, order=layout["order"])


def outgoing(array: Any, directly: bool) -> Any:
    """Its bytes as they are once every stream has finished: on the GPU, or else on the host."""
    cupy = _cupy()
    with array.device as device:
        device.synchronize()
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            array = cupy.ascontiguousarray(array)
            device.synchronize()
        flat = cupy.ndarray((array.nbytes,), "u1", array.data)
        return flat if directly and device.id == OWN_DEVICE else flat.get().data


def _reduce(array: Any) -> Any:
    """CuPy's own waits for one stream only, and raises where it is loaded without a GPU."""
    if (copies := _copies.get()) is None:
        array.device.synchronize()
        return array.__reduce__()
    copies.append((array.nbytes, PICKLED))
    header, _ = _dumps(array)
    return _loads, (header, [importlib.import_module("numpy").asarray(outgoing(array, False))])


@contextlib.contextmanager
def pickling(for_a_worker: bool) -> Iterator[Copies]:
    """For arrays inside objects that Dask does not look into. Other pickles stay CuPy's own."""
    if kind := getattr(sys.modules.get("cupy"), "ndarray", None):
        copyreg.dispatch_table.setdefault(kind, _reduce)
    copies: Copies = []
    token = _copies.set(copies if for_a_worker else None)
    try:
        yield copies
    finally:
        _copies.reset(token)


def incoming(size: int) -> Any:
    """A buffer on the GPU, or on the host if the GPU is full."""
    try:
        buffer = _cupy().ndarray((size,), "u1")
        # CuPy's pool hands out memory that queued kernels still use, and UCX has its own stream.
        buffer.device.synchronize()
    except Exception:
        return host_array(size)
    return buffer


def probe() -> Any:
    return _uploaded(PROBE)


def is_probe(frame: Any) -> bool:
    return bytes(frame.get() if is_array(frame) else frame) == PROBE


def make_context_current() -> None:
    """For the thread that drives UCX. Without dask-cuda, only the tasks' threads have one."""
    # A receiver that cannot have one has its buffers on the host.
    with contextlib.suppress(Exception):
        runtime = _cupy().cuda.runtime
        runtime.setDevice(OWN_DEVICE)
        # Before CUDA 12, only a call such as this binds it.
        runtime.free(0)


def _leave_to_pickle(_: object) -> NoReturn:
    raise NotImplementedError


def _register_for_the_host(library: str, type_name: str) -> None:
    """For a client, and for spilling. Dask looks into a list only if it knows the items' type."""
    dask_serialize.register(getattr(importlib.import_module(library), type_name), _leave_to_pickle)


def register() -> None:
    register_serialization_family(FAMILY, _dumps, _loads)
    for package, *kind in [
        ("cupy", "cupy", "ndarray"),
        ("cupyx", "cupy", "ndarray"),
        ("rmm", "rmm", "DeviceBuffer"),
    ]:
        dask_serialize.register_lazy(package, functools.partial(_register_for_the_host, *kind))
