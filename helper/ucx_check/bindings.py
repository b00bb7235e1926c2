"""Holds all that differs between UCX-Py and UCXX. No other module tests a binding's name."""

from typing import Dict, NamedTuple, Optional, Tuple

# How the path of a libucx wheel's libraries ends, and the variable that sets the wheel aside.
WHEEL_DIR, LEAVE_WHEEL = "/libucx/lib", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY"
# A setting of Dask's ucx:// on UCXX, which changes how its messages are framed.
MULTI_BUFFER = "DASK_DISTRIBUTED_UCXX__MULTI_BUFFER"

_SPINS = ("Each process spins on a core, even when idle.",)
_IN_LOOP = ("Transfers advance only while the event loop runs, not beside a long computation.",)
_FUTURES = {"UCXPY_PROGRESS_MODE": "thread", "UCXPY_ENABLE_PYTHON_FUTURE": "1"}
_WAKES = (
    "Each process has one more thread, through which every completion passes. A program "
    "other than Dask hangs at its exit, unless it calls ucxx.reset() first.",
)


class ProgressMode(NamedTuple):
    name: str
    settings: Dict[str, str]
    prices: Tuple[str, ...]


class Binding(NamedTuple):
    module: str
    title: str
    spack_package: str
    # Where a recipe leaves the build record, within site-packages.
    record_files: Tuple[str, ...]
    # The file, up to its first dot, whose run path leads to UCX.
    compiled_module: str
    # Those that link hwloc, in a build that has it. Importing the binding does not load them.
    hwloc_modules: Tuple[str, ...]
    # Without Endpoint.ucx_info(), UCX is asked about the handle Endpoint.ucp_endpoint.
    has_ucx_info: bool
    # These are the modes other than the default, the cheapest first.
    progress_modes: Tuple[ProgressMode, ...]
    # The variable, if any, under which it does not ask UCX to wake it.
    no_wakeup: Optional[str]
    # Under these it has no thread, which needs another package for a GPU and can lag when slow.
    without_thread: Dict[str, str]
    # What that thread imports before it does any work.
    thread_import: Optional[str]
    # What the binding says when it has waited for that thread in vain.
    thread_timeout: Optional[str]
    # The oldest UCX that may replace a libucx wheel's. None if the wheel must go instead.
    oldest_beside_wheel: Optional[str]
    # The module behind Dask's own ucx://.
    dask_backend: str
    # These schemes may lead to that module. The preferred one comes first.
    dask_protocols: Tuple[str, ...]

    def was_too_slow(self, error: str) -> bool:
        return bool(self.thread_timeout and self.thread_timeout in error)


UCX_PY = Binding(
    module="ucp",
    title="UCX-Py",
    spack_package="py-ucx-py",
    # Installs that hold their own copy of the check have the second.
    record_files=("ucp-build.txt", "ucx_check/build.txt"),
    compiled_module="ucx_api",
    hwloc_modules=("ucp._libs.topological_distance",),
    has_ucx_info=True,
    progress_modes=(ProgressMode("polling", {"UCXPY_NON_BLOCKING_MODE": "1"}, _SPINS),),
    no_wakeup="UCXPY_NON_BLOCKING_MODE",
    without_thread={},
    thread_import=None,
    thread_timeout=None,
    oldest_beside_wheel=None,
    dask_backend="distributed.comm.ucx",
    dask_protocols=("ucx",),
)
UCXX = Binding(
    module="ucxx",
    title="UCXX",
    spack_package="py-ucxx",
    record_files=("ucxx-build.txt",),
    compiled_module="libucxx",
    hwloc_modules=(),
    has_ucx_info=False,
    progress_modes=(
        ProgressMode("futures", _FUTURES, _WAKES),
        ProgressMode("blocking", {"UCXPY_PROGRESS_MODE": "blocking"}, _IN_LOOP),
        ProgressMode("polling", {"UCXPY_PROGRESS_MODE": "polling"}, _SPINS + _IN_LOOP),
    ),
    no_wakeup=None,
    without_thread={"UCXPY_PROGRESS_MODE": "blocking"},
    thread_import="cuda.core",
    thread_timeout="Timeout waiting for ucp_ep_create",
    oldest_beside_wheel="1.19",
    dask_backend="distributed_ucxx.ucxx",
    dask_protocols=("ucx", "ucxx"),
)
# The preferred binding comes first.
BINDINGS = {binding.module: binding for binding in (UCXX, UCX_PY)}
