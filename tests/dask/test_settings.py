"""What UCX is told, and when two ends can have a lane. The scenarios show that UCX takes it."""

import json

import pytest

NO_GPU = ",cuda_copy,cuda_ipc,gdr_copy,rocm_copy,rocm_ipc"
# As typed; for a worker with a GPU; for a scheduler; and with ucx-dask.ucx-tcp.
TRANSPORTS = [
    ("", "^sysv,tcp", f"^sysv,tcp{NO_GPU}", "^sysv"),
    ("all", "^sysv,tcp", f"^sysv,tcp{NO_GPU}", "^sysv"),
    ("^cma", "^cma,sysv,tcp", f"^cma,sysv,tcp{NO_GPU}", "^cma,sysv"),
    (" ^ tcp", "^sysv,tcp", f"^sysv,tcp{NO_GPU}", "^sysv"),
    ("mm,cuda", "posix,xpmem,cuda,self", "posix,xpmem,self", "posix,xpmem,cuda,tcp,self"),
    ("rc, TCP ,sm", *["rc,posix,xpmem,cma,knem,self"] * 2, "rc,posix,xpmem,cma,knem,tcp,self"),
    ("ud:aux,\\tcp,tcp:aux", "ud:aux,self", "ud:aux,self", "ud:aux,tcp,self"),
    ("sysv,self", "posix,self", "posix,self", "posix,self,tcp"),
    ("tcp", "self", "self", "tcp,self"),
]


@pytest.fixture
def answer(scenario):
    return lambda *words, **more: json.loads(
        scenario(f"settings.{words[0]}", *words[1:], noisy=True, **more)
    )


def test_ucx_tls_never_brings_tcp_or_sysv(answer):
    assert answer("transports", *(row[0] for row in TRANSPORTS)) == [
        list(r[1:]) for r in TRANSPORTS
    ]


def adapter(root, name, state, node_type="1: CA", driver="mlx5_core"):
    (root / name / "ports/1").mkdir(parents=True)
    (root / name / "device").mkdir()
    (root / name / "node_type").write_text(node_type + "\n")
    (root / name / "device/uevent").write_text(f"DRIVER={driver}\nPCI_CLASS=20700\n")
    (root / name / "ports/1/state").write_text(state + "\n")


def test_the_fabric_decides_whether_ucx_is_tried_and_whether_anyone_is_warned(answer, tmp_path):
    adapter(tmp_path / "up", "mlx5_0", "4: ACTIVE")
    adapter(tmp_path / "up", "irdma0", "4: ACTIVE", "4: RNIC", "ice")
    adapter(tmp_path / "down", "mlx5_0", "1: DOWN")
    # Many adapters have a second port with no cable.
    adapter(tmp_path / "half", "mlx5_0", "1: DOWN")
    adapter(tmp_path / "half", "mlx5_1", "4: ACTIVE")
    adapter(tmp_path / "deferred", "mlx5_0", "5: ACTIVE_DEFER")
    adapter(tmp_path / "efa", "rdmap0", "4: ACTIVE", "7: unspecified", "efa")
    adapter(tmp_path / "iwarp", "cxgb4_0", "4: ACTIVE", "4: RNIC", "cxgb4")
    adapter(tmp_path / "usnic", "usnic_0", "4: ACTIVE", "6: usNIC UDP", "enic")
    expected = {
        "up up": None,
        "half up": None,
        "up down": "fault: the RDMA ports of one node are down",
        "deferred up": "fault: the RDMA ports of one node are down",
        "down down": "the nodes' RDMA ports are down",
        "up none": "the nodes have no RDMA between them",
        "efa efa": "the nodes' fabric is EFA, which tls+ucx cannot use",
        "iwarp iwarp": "the nodes' fabric is iWARP, which tls+ucx cannot use",
        "none usnic": "the nodes' fabric is usNIC, which tls+ucx cannot use",
    }
    assert answer("obstacles", *expected) == expected


def test_one_end_is_enough_to_rule_ucx_out_and_not_to_let_its_tcp_in(answer):
    cases = [
        ({}, None),
        ({"uses_ucx": False}, "turned-off"),
        ({"has_binding": False}, "no-binding"),
        ({"namespaces": "other", "shares_through_proc": False}, "unreachable"),
        ({"node": "other", "requires_encryption": True}, "encryption"),
        ({"node": "other", "uses_ucx_tcp": True}, "no-rdma"),
    ]
    asked = (json.dumps(difference) for difference, _ in cases)
    assert answer("kinds_where_one_end_differs", *asked) == [kind for _, kind in cases]


def test_each_setting_of_the_context_is_given_where_it_applies(answer, tmp_path):
    (tmp_path / "lib/ucx").mkdir(parents=True)
    (tmp_path / "lib/ucx/libuct_cma.so.0").write_text("MEMORY_INVALIDATE")
    # A setting that must be left out is None here.
    cases = [
        ({}, {"TLS": "^sysv,tcp", "ALLOC_PRIO": "md:posix,heap", "RNDV_THRESH": "8192"}),
        ({}, {"NET_DEVICES": None, "RCACHE_ENABLE": None, "CMA_MEMORY_INVALIDATE": "y"}),
        ({"tls": "rc"}, {"MM_ERROR_HANDLING": None, "CMA_MEMORY_INVALIDATE": None}),
        ({"tls": "sm"}, {"MM_ERROR_HANDLING": "y", "CMA_MEMORY_INVALIDATE": "y"}),
        ({"version": [1, 15, 0]}, {"PROTO_ENABLE": "n"}),
        ({"version": [1, 16]}, {"PROTO_ENABLE": "y"}),
        ({"piece_bytes": 1}, {"RCACHE_ENABLE": "n"}),
        ({"tcp": True}, {"TLS": "^sysv", "TCP_CONN_NB": "y"}),
        ({"tcp": True, "within_node": True}, {"TLS": "^sysv,tcp", "NET_DEVICES": ""}),
    ]
    chosen = answer("contexts", *(json.dumps(case) for case, _ in cases))
    for (case, expected), found in zip(cases, chosen):
        assert {name: found.get(name) for name in expected} == expected, case


def test_gpudirect_needs_an_adapter_that_is_open_and_takes_gpu_memory(answer):
    expected = {
        "rc_mlx5/mlx5_0:1 cuda_copy/cuda | cuda_cpy mlx5_0": True,
        "rc_mlx5/mlx5_0:1 cuda_copy/cuda | cuda_cpy mlx5_1": False,
        "cuda_copy/cuda | cuda_cpy mlx5_0": False,
    }
    assert answer("has_gpudirect", *expected) == expected


def test_a_larger_transfer_may_take_longer_before_it_is_taken_to_hang(answer):
    assert answer("beats", 1 << 20, 4 << 30) == [31, 30 + 1024]


def test_the_checks_echo_sees_changed_data_and_gives_the_rate_of_one_direction(answer):
    assert answer("exercised") == [{"wrong": "the data changed"}, 1]


def test_the_bound_on_pinned_memory_follows_the_memory_limit_and_ulimit(answer, tmp_path):
    adapter(tmp_path / "up", "mlx5_0", "4: ACTIVE")
    # In MiB: a worker's limit and `ulimit -l`, and then the bound and the size of a piece.
    expected = {"8192 -1": [1024, None], "8192 512": [256, 2], "1024 512": [128, 1]}
    assert answer("pinning", *expected) == expected
    adapter(tmp_path / "up", "mlx5_1", "4: ACTIVE")
    assert answer("pinning", "8192 512", "8192 8") == {"8192 512": [128, 1], "8192 8": [2, 1]}


@pytest.mark.parametrize("setting", ["USE_UCX", "OPEN_HTTP"])
def test_a_setting_that_means_nothing_is_refused(scenario, setting):
    environ = {f"DASK_UCX_DASK__{setting}": "maybe", "status": 1, "noisy": True}
    output = scenario("cluster.the_key_admits_its_holder", **environ)
    assert f"(DASK_UCX_DASK__{setting}) is 'maybe'. Write true or false." in output


@pytest.mark.parametrize("value", ["0", "many"])
def test_a_count_of_peers_that_means_nothing_is_refused(scenario, value):
    output = scenario("settings.contexts", "{}", status=1, noisy=True, DASK_UCX_DASK__PEERS=value)
    assert f"(DASK_UCX_DASK__PEERS) is '{value}'. Write a number above 0." in output
