"""Serializes objects for another worker so that their GPU memory stays on the GPU.

Whatever Dask's `cuda` family describes gives its frames through that: CuPy's arrays, rmm's
buffers, and cuDF's objects. They are found at any depth, while the object around them is pickled.
"""

import contextlib
import functools
import importlib
import importlib.util
import io
import pickle
import sys
from typing import Any, Dict, List, NoReturn, Sequence, Tuple

import cloudpickle
from distributed import protocol
from distributed.protocol import Serialize, dask_serialize, register_serialization_family
from distributed.protocol.cuda import cuda_deserialize, cuda_dumps, cuda_loads, cuda_serialize

from . import gpu

Header = Dict[str, Any]

FAMILY = "tls+ucx gpu"
FAMILIES = (FAMILY, "dask", "pickle")


def is_in_use() -> bool:
    return "cupy" in sys.modules or "rmm" in sys.modules


def has_payload(message: Any, depth: int = 2) -> bool:
    """Returns whether the message holds a user's object, as near its top as Dask puts those."""
    if isinstance(message, dict) and depth:
        return any(has_payload(value, depth - 1) for value in message.values())
    return isinstance(message, Serialize)


class Stranded:
    """This stands for a GPU object on a worker that cannot hold it. Using it fails the task.

    Dask never recovers from a transfer that raises (dask/distributed#4439), so the error must wait
    for the task. Dask may also pass this copy on to other workers.
    """

    def __init__(self, header: Header, frames: List[Any]) -> None:
        self.header, self.frames = header, frames

    def __repr__(self) -> str:
        error = next(frame.error for frame in self.frames if type(frame) is gpu.Unplaced)
        return (
            f"A GPU object has come to a process that cannot put it on a GPU ({error}). Run the "
            "task on a worker with a free GPU, or call .get() on a CuPy array for a NumPy array."
        )

    def get(self) -> Any:
        if "dtype" not in self.header:
            self._refuse()
        layout, numpy = self.header["sub-header"], importlib.import_module("numpy")
        data, dtype = self.frames[0].data, self.header["dtype"]
        return numpy.ndarray(layout["shape"], dtype, data, strides=layout["strides"]).copy("K")

    def __sizeof__(self) -> int:
        return sum(frame.nbytes for frame in self.frames)

    def __reduce__(self) -> Tuple[Any, ...]:
        frames, libraries, _ = gpu.for_sending(self.frames, sys.maxsize, None)
        return _from_host, (self.header, list(map(bytearray, frames)), libraries)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(repr(self))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(repr(self))


for _name in "add sub mul matmul truediv floordiv mod pow and or xor".split():
    setattr(Stranded, f"__{_name}__", Stranded._refuse)
    setattr(Stranded, f"__r{_name}__", Stranded._refuse)
for _name in (
    "array array_ufunc array_function getitem len bool abs neg eq ne lt le gt ge"
).split():
    setattr(Stranded, f"__{_name}__", Stranded._refuse)


def _is_registered(registry: Any, kind: type) -> bool:
    with contextlib.suppress(TypeError, ImportError):
        return bool(registry.dispatch(kind))
    return False


def _rebuild(header: Header, frames: List[Any]) -> Any:
    if any(type(frame) is gpu.Unplaced for frame in frames):
        return Stranded(header, frames)
    value = cuda_loads(header, frames)
    # Dask describes a dtype by a string, which cannot name a structure or a bfloat16.
    is_other = "dtype" in header and value.dtype != header["dtype"]
    return value.view(header["dtype"]) if is_other else value


def _from_host(header: Header, frames: List[Any], libraries: Dict[int, str]) -> Any:
    return _rebuild(header, gpu.placed_or_not(frames, libraries))


def _gpu_object(header: Header, start: int, stop: int) -> NoReturn:
    """Marks a GPU object in a pickle. `_Unpickler` replaces it with one that has the frames."""
    raise pickle.UnpicklingError("the frames of a GPU object are missing")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, buffers: List[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self.frames: List[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Stranded:
            header, frames = value.header, value.frames
        elif _is_registered(cuda_serialize, type(value)):
            header, frames = cuda_dumps(value)
            if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
                header["dtype"] = value.dtype
        else:
            return super().reducer_override(value)
        start = len(self.frames)
        self.frames += frames
        return _gpu_object, (header, start, len(self.frames))


class _Unpickler(pickle.Unpickler):
    frames: Sequence[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _gpu_object.__name__):
            frames = list(self.frames)
            return lambda header, start, stop: _rebuild(header, frames[start:stop])
        return super().find_class(module, name)


def _dumps(value: Any) -> Tuple[Header, List[Any]]:
    kind = type(value)
    if _is_registered(dask_serialize, kind) and not _is_registered(cuda_serialize, kind):
        raise NotImplementedError
    file = io.BytesIO()
    buffers: List[pickle.PickleBuffer] = []
    pickler = _Pickler(file, buffers)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, RecursionError):
        # Dask's own pickle has a try too, and reports the failure.
        raise NotImplementedError from None
    frames = [file.getbuffer(), *(buffer.raw() for buffer in buffers), *pickler.frames]
    # This also keeps Dask from splitting a frame.
    return {"buffers": len(buffers), "compression": (False,) * len(frames)}, frames


def _loads(header: Header, frames: Sequence[Any]) -> Any:
    first_of_objects = 1 + header["buffers"]
    unpickler = _Unpickler(io.BytesIO(frames[0]), buffers=frames[1:first_of_objects])
    unpickler.frames = frames[first_of_objects:]
    return unpickler.load()


register_serialization_family(FAMILY, _dumps, _loads)


def load(frames: List[Any], libraries: Dict[int, str], deserializers: Any) -> Any:
    """Deserializes a message that has frames for a GPU. It belongs in a thread."""
    return protocol.loads(gpu.placed_or_not(frames, libraries), deserializers=deserializers)


def _describe_array(array: Any) -> Tuple[Header, List[Any]]:
    cupy = sys.modules["cupy"]
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        with array.device:
            array = cupy.ascontiguousarray(array)
    layout = {"shape": array.shape, "typestr": array.dtype.str, "strides": array.strides}
    return layout, [cupy.ndarray((array.nbytes,), "u1", array.data)]


def _rebuild_array(layout: Header, frames: List[Any]) -> Any:
    cupy = sys.modules["cupy"]
    memory = cupy.asarray(frames[0]).data
    return cupy.ndarray(layout["shape"], layout["typestr"], memory, strides=layout["strides"])


def _leave_to_pickle(_: object) -> NoReturn:
    raise NotImplementedError


def _register(library: str) -> None:
    with contextlib.suppress(ImportError):
        importlib.import_module(f"distributed.protocol.{library}")
        return
    module = importlib.import_module(library)
    if library == "cupy":
        kind = module.ndarray
        cuda_serialize.register(kind, _describe_array)
        cuda_deserialize.register(kind, _rebuild_array)
    else:
        kind = module.DeviceBuffer
        cuda_serialize.register(kind, lambda buffer: ({}, [buffer]))
        cuda_deserialize.register(kind, lambda _, frames: frames[0])
    # Dask takes this family for a client, and for spilling.
    dask_serialize.register(kind, _leave_to_pickle)


@functools.lru_cache(maxsize=None)
def stand_in_for_numba() -> None:
    """Gives Dask serializers for CuPy and rmm, but only where its own could not be imported.

    Dask's own import numba, which Spack can build only with LLVM.
    """
    if importlib.util.find_spec("numba"):
        return
    for package, library in (("cupy", "cupy"), ("cupyx", "cupy"), ("rmm", "rmm")):
        if importlib.util.find_spec(library):
            for registry in (cuda_serialize, cuda_deserialize, dask_serialize):
                registry.register_lazy(package, functools.partial(_register, library))
