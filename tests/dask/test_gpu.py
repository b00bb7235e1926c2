"""GPU arrays over tls+ucx://, through UCX's own CUDA transports. The driver and CuPy are mocks."""

import re
from pathlib import Path

import pytest
from support import downloads
from support.downloads import NEWEST_DASK, OLDEST_DASK
from support.probes import MOCK_CUPY, copied_by_ipc, mock_gpus

pytestmark = pytest.mark.slow
MIB = 1 << 20
# Like the real one, it does not tell Dask its size.
CUDF = """
class DataFrame:
    def __init__(self, size):
        self.data = bytes(size)

    def __len__(self):
        return len(self.data)
"""


@pytest.fixture
def on_gpus(scenario, tmp_path):
    def run(name, *arguments, more=(), **options):
        options = {
            "paths": [MOCK_CUPY, Path(__file__).parent, *more],
            **mock_gpus(tmp_path),
            **options,
        }
        output = scenario(f"gpu.{name}", *arguments, noisy=True, **options)
        assert not re.search("Segmentation|Restarting worker|Unable to start CUDA", output)
        return copied_by_ipc(tmp_path)

    return run


@pytest.mark.parametrize(
    "on, dask",
    [("ucxx", NEWEST_DASK), pytest.param("binding", OLDEST_DASK, marks=pytest.mark.sweep)],
)
def test_arrays_of_every_shape_go_from_gpu_to_gpu_and_none_is_stale(on_gpus, on, dask):
    assert on_gpus("without_dask_cuda", on=on, dask=dask) > 41 * MIB


@pytest.mark.parametrize(
    "environ, cause",
    [
        ({"UCX_TLS": "sm"}, "a UCX without cuda_copy"),
        pytest.param({"UCX_TLS": "^cuda_ipc"}, "without cuda_ipc", marks=pytest.mark.sweep),
        ({"MOCK_GPU_FAULT": "corrupt"}, "a test message in GPU memory arrived changed"),
    ],
)
def test_where_ucx_cannot_move_them_they_take_the_host_with_one_warning(on_gpus, environ, cause):
    assert on_gpus("through_the_host", cause, **environ) < 9 * MIB


def test_cudfs_large_objects_take_the_host_with_one_warning(on_gpus, tmp_path):
    # The real one needs a real GPU. Dask imports the second file.
    (tmp_path / "cudf/comm").mkdir(parents=True)
    (tmp_path / "cudf/__init__.py").write_text(CUDF)
    (tmp_path / "cudf/comm/serialize.py").touch()
    assert 8 * MIB <= on_gpus("as_cudfs", more=[tmp_path]) < 9 * MIB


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
