"""The command line of ucx-py-check."""

import pytest
import ucx_check
from ucx_check import options
from ucx_check.bindings import UCX_PY, UCXX
from ucx_check.facts.run import Demands


def refusal(capsys, *arguments):
    """Without the usage lines, which name every option and choice."""
    with pytest.raises(SystemExit) as exit:
        options.parse(arguments)
    assert exit.value.code == 2
    return capsys.readouterr().err.partition("error: ")[2]


@pytest.mark.parametrize("timeout", ["0", "-1", "nan", "inf", "soon", "86401"])
def test_a_senseless_timeout_is_a_usage_error(capsys, timeout):
    assert refusal(capsys, f"--timeout={timeout}").startswith("argument --timeout: ")


@pytest.mark.parametrize(
    "arguments, hint",
    [
        ("--require-transport=mlx5_0", "Choose from cma"),
        ("--require-transport=", "is no transport"),
        ("--require-transport=ib --no-transfer", "Leave out --no-transfer"),
        ("--binding=mpi", "ucxx"),
        ("--shared-dir=", "empty"),
        ("--rounds=3", "belong to `ucx-py-check bench`"),
        ("--with=mpi4py;ls", "is not a module's name"),
        ("dask --rounds=3", "belong to `ucx-py-check bench`"),
        ("--scheduler=node1", "examined by `ucx-py-check dask`"),
        ("dask --scheduler=node1:port", "tls+ucx://node1:8786"),
        ("dask --scheduler=a --scheduler-file=b", "not allowed with"),
        ("--min-bandwidth=10gbps", "Write Gbit/s or GB/s"),
        ("--min-bandwidth=1GB/s --no-transfer", "Leave out --no-transfer"),
        ("--require-gpu --no-transfer", "Leave out --no-transfer"),
        ("--memory=cuda", "belong to `ucx-py-check bench`"),
        ("bench --memory=rocm", "cuda"),
        ("bench --rounds=0", "from 1 to"),
        ("bench --try=fast", "NAME=VALUE"),
        ("bench --plot=plot.docx", ".png"),
        ("bench --plot=/no/such/plot.png", "cannot write in /no/such"),
    ],
)
def test_bad_options_are_refused_with_the_next_step(capsys, arguments, hint):
    assert hint in refusal(capsys, *arguments.split())


@pytest.mark.parametrize(
    "typed, meant",
    [(None, [UCXX, UCX_PY]), (" UCXX", [UCXX]), ("py-ucx-py", [UCX_PY]), ("UCX_Py", [UCX_PY])],
)
def test_a_binding_as_people_name_it(typed, meant):
    assert options.parse(["--binding", typed] if typed else []).bindings == meant


@pytest.mark.parametrize(
    "typed, meant",
    [
        (" 'UCX://node-1.site:4000/' ", "ucx://node-1.site:4000"),
        ("node1", "tcp://node1:8786"),
        ("ucxx://10.0.0.1", "ucxx://10.0.0.1:8786"),
        ("tls://[::1]:1", "tls://[::1]:1"),
    ],
)
def test_a_schedulers_address_as_people_paste_it(typed, meant):
    assert options.parse(["dask", "--scheduler", typed]).scheduler == meant


def test_modules_as_people_list_them():
    given = options.parse(["--with", "import torch, mpi4py.MPI ", "--with=cupy"])
    assert given.first_imports == ["torch", "mpi4py.MPI", "cupy"]


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("--min-bandwidth 10 GB/s bench", Demands([], bandwidth=10e9)),
        ("bench --min-bandwidth=8 Gbit/s", Demands([], bandwidth=1e9)),
        ("--timeout 10 bench --memory GPU", Demands([], gpu=True)),
        ("--require-transport ib,cuda_ipc", Demands(["ib"], gpu=True, cuda_ipc=True)),
    ],
)
def test_demands_as_people_type_them(typed, meant):
    assert options.parse(typed.split()).demands == meant


def test_version(capsys):
    with pytest.raises(SystemExit) as exit:
        options.parse(["--version"])
    assert (exit.value.code, capsys.readouterr().out) == (
        0,
        f"ucx-py-check {ucx_check.__version__}\n",
    )
