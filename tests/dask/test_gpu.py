"""GPU arrays over tls+ucx://, through UCX's own CUDA transports. The driver and CuPy are mocks."""

import re

import pytest
from support import downloads
from support.downloads import NEWER_DASK, NEWEST_DASK, OLDEST_DASK
from support.probes import MOCK_CUPY, copied_by_ipc, mock_gpus

pytestmark = pytest.mark.slow
MIB = 1 << 20
MOCK_RMM = MOCK_CUPY.with_name("mock_rmm")


@pytest.fixture
def on_gpus(scenario, tmp_path):
    def run(name, *arguments, more=(), **options):
        options = {
            "paths": [MOCK_CUPY, *more],
            **mock_gpus(tmp_path),
            "MOCK_GPU_LAG": 2000,
            **options,
        }
        output = scenario(f"gpu.{name}", *arguments, noisy=True, **options)
        assert not re.search("Segmentation|Restarting worker|Unable to start CUDA", output)
        return copied_by_ipc(tmp_path)

    return run


# UCXX brings rmm, so only the second has CuPy alone.
@pytest.mark.parametrize("on, dask", [("ucxx", NEWER_DASK), ("binding", OLDEST_DASK)])
def test_arrays_of_every_shape_go_from_gpu_to_gpu_and_none_is_stale(on_gpus, on, dask):
    assert on_gpus("without_dask_cuda", on=on, dask=dask) > 41 * MIB


@pytest.mark.parametrize(
    "arguments, environ",
    [
        (["CUDA IPC does not work"], {"MOCK_GPU_FAULT": "no-ipc"}),
        (["from an async pool", "async", 0], {}),
        (["allocates managed memory", "managed", 1], {}),
        (["allocates managed memory", "managed", 0], {}),
        (["from an async pool", "async", 1], {}),
        (["a UCX without cuda_copy"], {"UCX_TLS": "sm"}),
        (["without cuda_ipc"], {"UCX_TLS": "^cuda_ipc"}),
        (["a test message in GPU memory arrived changed"], {"MOCK_GPU_FAULT": "corrupt"}),
        (["no GPUDirect RDMA"], {"OTHER_NODES": 1, "DASK_UCX_DASK__UCX_TCP": True}),
        (["the nodes have no RDMA"], {"OTHER_NODES": 1}),
    ],
    ids=lambda each: " ".join(map(str, each)),
)
@pytest.mark.sweep_all_but("IPC does not", "async 0", "managed 1", "GPUDirect", "no RDMA")
def test_what_ucx_cannot_move_takes_one_copy_a_side_and_one_warning(on_gpus, arguments, environ):
    assert on_gpus("through_the_host", *arguments, **environ) < MIB


@pytest.mark.parametrize("dask", [NEWEST_DASK, pytest.param(NEWER_DASK, marks=pytest.mark.sweep)])
def test_whatever_dasks_cuda_family_describes_goes_from_gpu_to_gpu(on_gpus, dask):
    # The real cuDF needs a real GPU. The newest Dask's serializers need rmm, and no numba.
    assert on_gpus("what_describes_itself_as_cudf_does", more=[MOCK_RMM], dask=dask) >= 24 * MIB


def test_a_message_costs_one_wait_for_a_stream_and_none_in_the_event_loop(on_gpus):
    assert on_gpus("a_message_costs_one_wait_and_none_in_the_loop") > 13 * MIB


def test_the_drivers_calls_touch_no_other_memory_and_leave_the_threads_context(on_gpus):
    on_gpus("our_calls_keep_to_their_own_memory_and_context")


def test_an_adapter_that_takes_gpu_memory_gives_gpudirect_to_a_worker_alone(on_gpus):
    on_gpus("gpudirect_needs_cuda_copy_too")


def test_a_worker_has_its_context_before_ucx_starts_and_a_scheduler_takes_none(on_gpus):
    assert on_gpus("only_workers_take_a_context") < MIB


@pytest.mark.parametrize(
    "fault",
    [
        ("CUDA_VISIBLE_DEVICES", "", "cudaErrorNoDevice"),
        pytest.param(("MOCK_POOL_IS_FULL", "1", "Out of memory"), marks=pytest.mark.sweep),
    ],
)
def test_a_worker_or_client_that_cannot_hold_one_gets_the_cause_and_no_hang(on_gpus, fault):
    on_gpus("to_a_worker_that_cannot_hold_it", *fault)


@pytest.mark.parametrize(
    "name", ["local_cuda_cluster", pytest.param("dask_cuda_worker", marks=pytest.mark.sweep)]
)
def test_an_array_crosses_a_real_dask_cuda_cluster_by_cuda_ipc(on_gpus, name):
    assert on_gpus(name, more=[downloads.dask_cuda_site()]) >= 16 * MIB
