"""What would break a job though a transfer works: UCX's warnings, the job's Python, the host.

Where a remedy can be applied here, the test applies it, and sees the finding go.
"""

import os
import shutil
import sys

import pytest
from support import downloads
from support.bindings import Binding, findings
from support.commands import BARE_ENV, HELPER, after, isolated, lacking, run, with_mount
from support.layouts import CONDA_VERSIONS, real_copy, script
from support.probes import NEW, OLD, mock_driver

FROM_THE_BUILD = ["A note from the build."]


def quiet(binding, **options):
    return binding.report("--no-transfer", **options)["notes"] == FROM_THE_BUILD


@pytest.mark.parametrize(
    "logging",
    [
        {
            "UCX_LOG_LEVEL": "fatal",
            "UCX_WARN_UNUSED_ENV_VARS": "n",
            "UCX_LOG_LEVEL_TRIGGER": "warn",
        },
        {"UCX_LOG_FILE": "log"},
    ],
)
def test_ucxs_warnings_are_heard_however_its_log_is_set(binding, tmp_path, logging):
    mistakes = {"UCX_TLS": "rc,tcp", "UCX_TSL": "tcp", "UCX_NET_DEVICES": "mlx5_9:1,eth0"}
    harmless = {"UCX_HOME": "/x", "UCX_CONFIG_DIR": "/x", "UCX_IB_GID_INDEX": 3}
    report = binding.report(environ={**mistakes, **logging, **harmless}, cwd=tmp_path)
    device, transport, unused = findings(report, "ucx says").splitlines()
    assert "network device 'mlx5_9:1' is not available" in device and "UCX_NET_DEVICES" in device
    assert transport.startswith("warn: transport 'rc' is not available") and "UCX_TLS" in transport
    assert ": UCX_TSL (maybe: UCX_TLS?) -> " in unused
    assert f"{binding.ucx.prefix}/bin/ucx_info" in unused


def test_a_log_file_that_cannot_be_written_fails_as_the_job_would(binding):
    environ = {"UCX_LOG_FILE": "/no/such/log", "UCX_TLS": "rc,tcp"}
    (problem,) = binding.report(environ=environ, status=1)["problems"]
    assert "unset UCX_LOG_FILE=/no/such/log" in problem


def test_mistakes_in_a_file_of_settings_are_raised_too(ucxx, tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_TSL=tcp\nUCX_RNDV_THRESH=1\n")
    report = ucxx.report(cwd=tmp_path)
    assert ": UCX_TSL (maybe: UCX_TLS?) -> " in findings(report, "ucx says")
    assert "UCX_RNDV_THRESH=1 (overridden)" in findings(report, "ucx.conf")
    assert "UCX_RNDV_THRESH=8192" in findings(report, "binding sets")
    (tmp_path / "ucx.conf").write_text("UCX_SOCKADDR_TLS_PRIORITY=sockcm\n")
    (problem,) = ucxx.report(cwd=tmp_path, status=1)["problems"]
    assert problem.endswith(f"PRIORITY=sockcm, which UCX reads from {tmp_path}/ucx.conf.")


def test_ucxx_raises_nothing_about_what_it_sets_itself(ucxx):
    site = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1, "UCX_TLS": "tcp"}
    report = ucxx.report(environ={**site, "LD_LIBRARY_PATH": downloads.lib64_ucx(NEW) / "lib64"})
    assert report["notes"] == [] and report["default_address"] == "192.0.2.1"


@pytest.fixture(scope="module")
def unbound(tmp_path_factory):
    """The stand-in, built on the oldest UCX, with no run path and no record."""
    if not shutil.which("patchelf"):
        lacking("patchelf")
    built = Binding(
        tmp_path_factory.mktemp("old"), "0.44.0", downloads.conda_ucx("1.9.0")
    ).install()
    (built.site_dir / "ucp-build.txt").unlink()
    run("patchelf", "--remove-rpath", *built.site_dir.glob("ucp/_libs/*.so"))
    return built


@pytest.mark.slow
@pytest.mark.parametrize("version", ["usr", *CONDA_VERSIONS])
@pytest.mark.sweep_all_but("usr", "1.9.0", "1.22.0")
def test_a_healthy_node_raises_no_warning_on_any_ucx(unbound, ucxx, version):
    prefix = downloads.system_ucx() if version == "usr" else downloads.conda_ucx(version)
    environ = {"LD_LIBRARY_PATH": prefix / "lib", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1}
    for built in [unbound, ucxx] if version.startswith(("1.19", "1.2")) else [unbound]:
        report = built.report(environ=environ)
        assert report["transfer"] and report["notes"] == []
        assert version in ("usr", report["ucx_version"])


@pytest.mark.slow
def test_a_ucx_1_9_without_threads_is_reported_so(unbound, tmp_path):
    """Its libraries do not tell. Only its ucx_info does, whose answer is changed here."""
    real = downloads.conda_ucx("1.9.0")
    prefix = real_copy(real, tmp_path / "ucx", ["ucx_info"])
    environ = {"LD_LIBRARY_PATH": prefix / "lib"}
    assert unbound.report("--no-transfer", environ=environ)["thread_support"] is None
    script(prefix / "bin/ucx_info", f"{real}/bin/ucx_info -b | /bin/sed '/ENABLE_MT/s/1/0/'")
    assert unbound.report("--no-transfer", environ=environ)["thread_support"] is False


@pytest.fixture
def own_ucx(binding, tmp_path):
    """A copy of the binding's UCX, and the check with that in its place."""
    lib_dir = real_copy(binding.ucx.lib_dir, tmp_path / "lib")

    def plugins(environ=()):
        command = with_mount(lib_dir, binding.ucx.lib_dir, binding.command, "--no-transfer")
        output = isolated(*command, env=binding.env(environ)).stdout
        return " ".join(output.split())

    return lib_dir / "ucx", plugins


def test_a_plugin_that_does_not_load_gets_the_loaders_error(own_ucx, tmp_path):
    directory, check = own_ucx
    if not shutil.which("patchelf"):
        lacking("patchelf")
    run("patchelf", "--add-needed", "libgone.so.1", directory / "libuct_cma.so.0")
    output = check()
    assert "plug-ins warn UCX cannot load libuct_cma: libgone.so.1: cannot open" in output
    assert "-> Install libgone.so.1 on this node" in output
    run("cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libgone.so.1")
    assert "plug-ins warn" not in check({"LD_LIBRARY_PATH": tmp_path})


def test_a_cuda_plugin_without_its_driver_library_matters_only_beside_a_gpu(binding, tmp_path):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this node has a GPU")
    assert "libcuda.so.1" in findings(binding.report("--no-transfer"), "plug-ins")
    report = binding.report("--no-transfer", environ=mock_driver(tmp_path))
    assert "warn: UCX cannot load libucm_cuda, libuct_cuda: libcuda" in findings(
        report, "plug-ins"
    )
    assert "CUDA plug-in does not load" in findings(report, "gpus")


def test_a_plugin_of_the_build_that_this_node_lacks_is_raised(own_ucx):
    directory, check = own_ucx
    for path in directory.glob("libuct_cma*"):
        path.unlink()
    assert "plug-ins warn The UCX of the build had libuct_cma, which this node's lacks" in check()


def test_every_file_of_settings_is_shown_and_is_one_that_ucx_obeys(binding, tmp_path):
    files = {
        "home": "UCX_TLS=posix\nUCX_RNDV_THRESH = 9k ; why\n",
        "site": "[Grace]\nCPU model=Grace\nUCX_A=1\n[All]\nUCX_NET_DEVICES=lo\n",
        "here": "# Mine\nUCX_TLS=tcp\n",
    }
    for name, text in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "ucx.conf").write_text(text)
    environ = {"HOME": tmp_path / "home", "UCX_CONFIG_DIR": tmp_path / "site"}
    report = binding.report("--no-transfer", environ=environ, cwd=tmp_path / "here")
    assert report["transports_usable"] == ["tcp/lo"]
    assert list(report["config_files"].values()) == [
        {"UCX_TLS": "posix", "UCX_RNDV_THRESH": "9k"},
        {"UCX_NET_DEVICES": "lo"},
        {"UCX_TLS": "tcp"},
    ]
    assert findings(report, "ucx.conf").endswith(f"{tmp_path}/here/ucx.conf\n  UCX_TLS=tcp")
    assert "UCX_TLS=posix (overridden)" in findings(report, "ucx.conf")


def test_the_variable_that_stops_the_transfer_is_found_among_others(binding):
    environ = {"UCX_SOCKADDR_TLS_PRIORITY": "sockcm", "UCX_RNDV_THRESH": "9k", "UCX_TLS": "tcp"}
    (problem,) = binding.report(environ=environ, status=1)["problems"]
    assert problem.endswith("unset UCX_SOCKADDR_TLS_PRIORITY=sockcm. Without that, data moves.")


def test_another_python_first_on_path_is_raised_and_a_shim_is_not(binding, tmp_path):
    environ = {"PATH": f"{tmp_path}:{binding.environ['PATH']}"}
    script(tmp_path / "python", f'exec {sys.executable} -I "$@"')
    found = findings(binding.report("--no-transfer", environ=environ), "python")
    assert found.startswith(f"warn: `python` is {tmp_path}/python, but this check ran in")
    assert "There, `import ucp` fails." in found
    script(tmp_path / "python", f'exec {sys.executable} "$@"')
    assert quiet(binding, environ=environ)


def test_what_the_working_directory_shadows_is_raised(binding, tmp_path):
    # Without __init__.py, it loses to the installed one.
    (tmp_path / "ucp").mkdir()
    assert quiet(binding, cwd=tmp_path) and quiet(binding, cwd=binding.site_dir)
    (tmp_path / "ucp/__init__.py").touch()
    (tmp_path / "asyncio.py").touch()
    report = binding.report("--no-transfer", cwd=tmp_path, status=1)
    asyncio, ucp = findings(report, "python").splitlines()
    for_build = {"PY_UCX_CHECK_FOR_BUILD": 1}
    assert binding.report("--no-transfer", cwd=tmp_path, environ=for_build)["ok"]
    assert f"`import ucp` gives {tmp_path}/ucp/__init__.py" in ucp and "asyncio.py" in asyncio
    code = "import ucp; print(ucp.__file__)"
    assert run(sys.executable, "-c", code, env=binding.environ, cwd=tmp_path).stdout.strip() in ucp


def test_a_foreign_ucx_on_the_library_path_is_raised_and_its_own_is_not(binding):
    old = downloads.wheel_ucx(OLD) / "lib"
    found = findings(
        binding.report("--no-transfer", environ={"LD_LIBRARY_PATH": old}), "other ucx"
    )
    assert found.startswith(f"warn: LD_LIBRARY_PATH leads to another UCX, {OLD}: {old}/libucp")
    assert quiet(binding, environ={"LD_LIBRARY_PATH": f"{binding.ucx.lib_dir}:{old}"})


def test_an_mpi_on_another_ucx_is_raised_and_with_shows_what_it_does(binding, tmp_path):
    old = downloads.wheel_ucx(OLD) / "lib"
    script(tmp_path / "bin/mpirun", "true")
    (tmp_path / "lib").mkdir()
    link = [f"-L{old}", f"-Wl,-rpath,{old},--disable-new-dtags,--no-as-needed"]
    libraries = [f"-l{name}" for name in ("ucp", "uct", "ucs", "ucm")]
    run("cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "lib/libmpi.so", *link, *libraries)
    (tmp_path / "mympi.py").write_text(
        "import ctypes, os\nassert 'PMI_FD' not in os.environ\n"
        f"ctypes.CDLL('{tmp_path}/lib/libmpi.so')"
    )
    environ = {
        "PATH": f"{tmp_path}/bin:{binding.environ['PATH']}",
        "PYTHONPATH": f"{binding.site_dir}:{tmp_path}",
        "PMI_FD": 9,
    }
    found = findings(binding.report("--no-transfer", environ=environ), "other ucx")
    assert f"The MPI of {tmp_path}/bin/mpirun is linked to another UCX, {OLD}" in found
    (problem,) = binding.report("--with=mympi", environ=environ, status=1)["problems"]
    assert f"built against UCX {NEW}, but loaded UCX {OLD}" in problem
    assert problem.endswith("mympi loads it first. Build that and the binding on the same UCX.")


def test_with_imports_in_every_process_that_moves_data_and_names_what_is_missing(
    binding, tmp_path
):
    (tmp_path / "first.py").write_text(
        f"import sys; assert 'ucp' not in sys.modules; open('{tmp_path}/' + sys.argv[-1], 'w')"
    )
    binding.check("--with=first", environ={"PYTHONPATH": f"{binding.site_dir}:{tmp_path}"})
    assert {path.name for path in tmp_path.iterdir()} >= {"describe", "listen", "send"}
    (problem,) = binding.report("--with=absent", status=1)["problems"]
    assert problem.startswith("Cannot import absent: ModuleNotFoundError")


def test_a_ucx_that_is_too_old_is_named_with_its_version_though_it_has_no_headers(ucxx, tmp_path):
    old = real_copy(downloads.wheel_ucx(OLD) / "lib", tmp_path / "lib")
    environ = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1, "LD_LIBRARY_PATH": old}
    (problem,) = ucxx.report(environ=environ, status=1)["problems"]
    assert f"loaded: {old}/libucp.so" in problem and f"(UCX {OLD})" in problem
    assert f"That UCX is too old for it. Take {old} off LD_LIBRARY_PATH" in problem


BOND = "ip link set eth0 down; ip link set eth0 name bond0; ip link set bond0 up; sleep 1.1"
DOWN = "ip link add ib0 type veth peer name p0; ip address add 198.51.100.1/24 dev ib0"
DOCKER = "; ip link set peer0 down; ip link set peer0 name docker0; ip link set docker0 up"
DOCKER += "; ip address add 172.17.0.1/16 dev docker0; sleep 1.1"


@pytest.mark.slow
@pytest.mark.parametrize(
    "which, setup, environ, message, cure",
    [
        ("ucxx", BOND, {}, "get_address() fails: OSError", "bond0"),
        ("binding", BOND + DOCKER, {}, "gives 172.17.0.1, of docker0", "bond0"),
        ("ucxx", "true", {"UCXPY_IFNAME": "ib0"}, "fails under UCXPY_IFNAME=ib0", "eth0"),
        ("binding", DOWN, {"UCXPY_IFNAME": "ib0"}, "of an interface that is down", "eth0"),
    ],
    ids=["bond0", "docker0", "no ib0", "ib0 is down"],
)
@pytest.mark.sweep_all_but("docker0")
def test_a_useless_default_address_is_raised_with_a_value_that_works(
    request, which, setup, environ, message, cure
):
    built = request.getfixturevalue(which)
    report = built.report("--no-transfer", setup=setup, environ=environ, status=1)
    found = findings(report, "address")
    assert found.startswith("fail") and message in found and found.endswith(f"IFNAME={cure}.")
    cured = built.report("--no-transfer", setup=setup, environ={"UCXPY_IFNAME": cure})
    assert findings(cured, "address") == f"ok: get_address() gives 192.0.2.1, of {cure}"


def test_only_ipv6_is_raised(binding):
    if not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("this kernel has no IPv6")
    setup = "ip address flush dev eth0; ip address add 2001:db8::1/64 dev eth0 nodad"
    found = findings(binding.report("--no-transfer", setup=setup), "address")
    assert found.startswith("warn: eth0 has only IPv6 addresses, and the binding listens on IPv4")


def test_few_descriptors_are_raised(binding):
    found = findings(binding.report(setup="ulimit -n 256"), "limits")
    assert found.startswith("warn: `ulimit -n` is 256, which allows about 74 peers")


def test_a_containers_small_dev_shm_is_raised_with_what_a_process_really_takes(ucxx):
    setup = "mount -t tmpfs -o size=64m none /dev/shm"
    found = findings(ucxx.report(setup=setup), "limits")
    assert found.startswith("warn: /dev/shm has 64 MiB free, which holds about 14 processes")
    assert not findings(ucxx.report(setup=setup, environ={"UCX_TLS": "^posix"}), "limits")
    code = "import os, shutil, ucxx; ucxx.init(); print(shutil.disk_usage('/dev/shm').used)"
    command = after(setup, sys.executable, "-uc", f"{code}; os._exit(0)")
    taken = int(isolated(*command, env=ucxx.environ).stdout.split()[-1])
    assert 12 <= (64 << 20) // taken <= 16


@pytest.mark.slow
@pytest.mark.sweep
def test_more_devices_than_ucx_takes_are_explained_and_the_remedy_cures_it(ucxx):
    setup = """for i in $(seq 135); do
        echo "link add d$i up type veth peer name p$i
              link set p$i up
              address add 10.0.$i.1/24 dev d$i"
    done | ip -batch -; sleep 1.5"""
    report = ucxx.report(setup=setup, status=1)
    assert findings(report, "devices").endswith("as in UCX_NET_DEVICES=eth0.")
    assert "136 network devices" in findings(report, "devices")
    assert "Set UCX_NET_DEVICES" in report["problems"][0]
    assert ucxx.report(setup=setup, environ={"UCX_NET_DEVICES": "eth0"})["transfer"]


@pytest.mark.parametrize(
    "devices, first", [("mlx5_1:2", "198.51.100.2"), ("^eth0", "198.51.100.1")]
)
def test_the_address_of_the_adapter_that_ucx_is_told_to_use_comes_first(tmp_path, devices, first):
    setup = ""
    for port in (1, 2):
        (tmp_path / f"infiniband/mlx5_1/device/net/ib{port}").mkdir(parents=True)
        (tmp_path / f"infiniband/mlx5_1/device/net/ib{port}/dev_port").write_text(f"{port - 1}\n")
        setup += f"ip link add ib{port} up type veth peer name p{port}; ip link set p{port} up\n"
        setup += f"ip address add 198.51.100.{port}/32 dev ib{port}\n"
    code = "from ucx_check.node.addresses import interfaces\n"
    code += f"print(next(each.address for each in interfaces({devices!r}) if each.address))"
    command = after(setup + "sleep 1.1", *with_mount(tmp_path, "/sys/class", sys.executable))
    assert isolated(*command, "-c", code, env=BARE_ENV, cwd=HELPER).stdout == first + "\n"


RESTART = """
import asyncio, os, socket, ucxx
async def main():
    listener = ucxx.create_listener(lambda endpoint: None, port=4000)
    held = socket.create_connection(("192.0.2.1", 4000))
    await asyncio.sleep(0.3)
    # It outlives the listener, as a peer does, which leaves the port waiting.
    if not os.fork():
        os.closerange(0, held.fileno())
        os.closerange(held.fileno() + 1, 1024)
        held.recv(1)
    os._exit(0)
asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("environ, status", [({}, 1), ({"UCX_TCP_CM_REUSEADDR": "y"}, 0)])
@pytest.mark.sweep
def test_the_manuals_remedy_lets_a_listener_restart_on_its_port(ucxx, environ, status):
    twice = ["sh", "-c", '"$0" -c "$1" && "$0" -c "$1"', sys.executable, RESTART]
    result = isolated(*twice, env=ucxx.env(environ), cwd="/", status=status)
    assert ("Address already in use" in result.output) == bool(status)
