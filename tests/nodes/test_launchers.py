"""ucx-py-check on several nodes, under real Slurm, Open MPI and MPICH."""

import json
import random
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import downloads
from support.bindings import findings
from support.cluster import NODES
from support.commands import isolated, lacking, wait_until
from ucx_check.cluster import launchers

TIMEOUT = "--timeout=12"


def links(report):
    return [(node["host"], node["transfer"]["peer"]) for node in report["nodes"]]


def problems(report):
    assert not report["ok"]
    return "\n".join(report["problems"])


def test_two_nodes_verify_data_both_ways_and_name_the_transport(srun, either):
    report = srun(built=either)
    assert report["ok"] and links(report) == [("node1", "node2"), ("node2", "node1")]
    for node, address in zip(report["nodes"], ("192.0.2.2", "192.0.2.1")):
        assert node["transfer"]["address"] == address
        assert node["transfer"]["transports"] == ["tcp/eth0"]
        assert node["transfer"]["tcp_bytes"] >= node["transfer"]["bytes"] > 1 << 20
    assert findings(report, "transport") == "ok: tcp/eth0"
    assert [(link["sender"], link["peer"]) for link in report["links"]] == links(report)
    for link in report["links"]:
        speed = link["speed"]
        assert link["bytes_per_second"] == min(speed["to_peer"], speed["from_peer"]) > 0
        assert link["port_bytes_per_second"] == 10e9 / 8 and speed["latency"] > 0


@pytest.mark.sweep
def test_each_task_makes_one_transfer_however_many_there_are(srun):
    report = srun(options="-N3 --ntasks-per-node=2")
    hosts = [node for node in NODES for _ in range(2)]
    assert links(report) == list(zip(hosts, hosts[1:] + hosts[:1]))
    timed = [(link["sender"], link["peer"]) for link in report["links"] if link["speed"]]
    assert timed == [("node1", "node2"), ("node2", "node3"), ("node3", "node1")]


def test_a_fallback_to_tcp_fails_every_task(srun, tmp_path):
    script = f'"$@"; echo $? > {tmp_path}/status.$SLURM_PROCID'
    report = srun("--require-transport", "ib", script=script)
    assert "The data took tcp/eth0, not ib." in problems(report)
    assert [path.read_text() for path in tmp_path.glob("status.*")] == ["1\n", "1\n"]


def test_only_links_between_nodes_must_meet_the_requirement(srun):
    environ = {"UCX_MM_ERROR_HANDLING": "y"}
    report = srun("--require-transport=tcp", options="-N2 --ntasks-per-node=2", environ=environ)
    used = [node["transfer"]["transports"] for node in report["nodes"]]
    assert used == [["sysv/memory"], ["tcp/eth0"]] * 2


def test_the_report_is_printed_though_slurm_kills_on_a_bad_exit(srun):
    report = srun("--require-transport=rc", options="-N3 --kill-on-bad-exit", status=None)
    assert "not rc" in problems(report)


@pytest.mark.parametrize("node", ["node1", "node2"])
@pytest.mark.sweep_all_but("node2")
def test_an_absent_node_is_named(srun, node):
    report = srun(TIMEOUT, script=f'[ $(hostname) = {node} ] || exec "$@"', status=1)
    assert len(report["problems"]) == 1 and f"no word from {node}." in problems(report)


@pytest.mark.parametrize("node, role", [("node1", "describe"), ("node2", "send")])
@pytest.mark.sweep_all_but("node2")
def test_a_node_that_dies_is_named(srun, binding, tmp_path, node, role):
    die = f"if socket.gethostname() == {node!r} and {role!r} in sys.argv: os.kill(os.getppid(), 9)"
    report = srun(TIMEOUT, environ=binding.altered(tmp_path, die), status=None)
    assert findings(report, "nodes").startswith(f"fail: {node} (task {int(node[-1]) - 1}) joined")


def test_nodes_that_slurm_ends_for_anothers_fault_are_not_blamed(srun):
    script = """
        [ $(hostname) = node2 ] || exec "$@"
        until [ -e .ucx*/host.0 ] && [ -e .ucx*/host.2 ]; do sleep 0.05; done; exit 127"""
    text = problems(srun(options="-N3 --kill-on-bad-exit", script=script, status=None))
    assert "no word from node2." in text and "node1" not in text and "node3" not in text


def test_tasks_that_all_land_on_one_node_are_a_warning(srun):
    assert findings(srun(options="-N1 -n2"), "nodes").startswith("warn: All 2 tasks ran on node1")


def test_a_node_that_is_cut_off_is_named(srun):
    # node2 still reaches the head node. Slurm passes a launch from node to node, so the cut waits.
    script = """
        [ $(hostname) = node2 ] || exec "$@"
        until [ -e .ucx*/host.0 ] && [ -e .ucx*/host.2 ]; do sleep 0.05; done
        for peer in 1 3; do
            ip neighbour replace 192.0.2.$peer dev eth0 lladdr 02:00:00:00:00:00
        done
        "$@"; ip neighbour flush dev eth0 nud all"""
    report = srun("--timeout=15", options="-N3", script=script, status=1)
    assert "from node1 to node2" in problems(report) and "from node2 to node3" in problems(report)
    assert findings(report, "nodes").startswith("fail: node2 can neither reach")
    assert report["nodes"][2]["transfer"]["peer"] == "node1"


def test_a_node_with_the_wrong_software_is_named_and_no_other(srun):
    report = srun(script='[ $(hostname) = node2 ] && export PYTHONPATH=; exec "$@"', status=1)
    assert len(report["problems"]) == 1
    assert report["problems"][0].startswith("[node2] Cannot import ucp")


def with_interface(address):
    """A script under which each node has another interface, ahead of the one that works."""
    return f"""
        ip link add docker0 index 3 type veth peer name docker1 index 4 || exit
        ip address add {address} dev docker0
        ip link set docker0 up; ip link set docker1 up
        until [ "$(cat /sys/class/net/docker0/operstate)" = up ]; do sleep 0.1; done
        "$@"; ip link delete docker0"""


def test_an_address_that_leads_nowhere_is_passed_over(srun):
    report = srun(script=with_interface("203.0.113.$((SLURM_PROCID * 128 + 1))/25"))
    assert report["problems"] == []
    assert [node["transfer"]["address"] for node in report["nodes"]] == ["192.0.2.2", "192.0.2.1"]


def test_an_address_that_both_nodes_have_is_named_with_its_cure(srun):
    script = with_interface("198.51.100.1/24")
    text = problems(srun(script=script))
    assert "Both nodes have 198.51.100.1" in text and "through 198.51.100.1" not in text
    assert "Set UCX_NET_DEVICES=eth0 on both nodes. With that, data moves." in text
    assert srun(script=script, environ={"UCX_NET_DEVICES": "eth0"})["ok"]


def test_two_runs_at_once_do_not_mix(cluster, shared, binding, ucxx):
    def start(built, nodes):
        command = cluster.command("srun", "-w", nodes, built.command, "--json", cwd=shared)
        environ = built.env(cluster.slurm)
        return subprocess.Popen(
            command, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )

    runs = [start(binding, "node1,node2"), start(ucxx, "node1,node3")]
    first, second = (json.loads(run.communicate(timeout=120)[0]) for run in runs)
    assert links(first) == [("node1", "node2"), ("node2", "node1")]
    assert links(second) == [("node1", "node3"), ("node3", "node1")]
    assert {node["binding"] for node in second["nodes"]} == {"ucxx"}


def test_a_second_check_in_the_same_step_has_its_own_verdict(srun):
    script = '"$@" > /dev/null && exec "$@" --require-transport=ib'
    assert "not ib" in problems(srun(script=script, status=1))


def test_a_cancelled_run_clears_up(cluster, shared, binding, tmp_path):
    hang = binding.altered(tmp_path, "if 'send' in sys.argv: import time; time.sleep(600)")
    command = cluster.command("srun", "-N2", "-Jdoomed", binding.command, cwd=shared)
    environ = binding.env({**hang, **cluster.slurm})
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as job:
        wait_until(lambda: cluster.processes("worker/__main__.py.* send").count("\n") == 2)
        cluster.run("scancel", "--name=doomed")
        assert "The run was interrupted." in job.communicate(timeout=60)[0]


def test_a_directory_that_is_not_shared_is_a_cause_that_is_named(
    cluster, shared, binding, tmp_path
):
    script = (
        f'mkdir {tmp_path}/$(hostname) && exec "$0" {TIMEOUT} --shared-dir {tmp_path}/$(hostname)'
    )
    command = ["srun", "-N2", "sh", "-c", script, binding.command]
    output = cluster.run(*command, cwd=shared, environ=binding.environ, status=1).stdout
    assert "no word from node1" in output and f"{tmp_path}/node1 is shared" in output
    assert list(tmp_path.glob("node*/*")) == []


def test_local_makes_each_task_check_its_own_node(cluster, shared, binding):
    command = ["srun", "-N2", binding.command, "--local"]
    output = cluster.run(*command, cwd=shared, environ=binding.environ).stdout
    assert output.count("between two processes") == 2
    assert sorted(re.findall(r"(?m)^host +(\S+)$", output)) == ["node1", "node2"]


def test_a_batch_script_is_no_run_of_several_tasks(cluster, shared, binding, tmp_path):
    batch = ["sbatch", "--wait", "-N2", "-n2", "--output", tmp_path / "out", "--wrap"]
    cluster.run(*batch, shlex.quote(str(binding.command)), cwd=shared, environ=binding.environ)
    output = (tmp_path / "out").read_text()
    assert "between two processes" in output and "Only this node was checked" in output


@pytest.mark.parametrize(
    "mpirun", ["mpirun.openmpi --allow-run-as-root --bind-to none", "mpirun.mpich"]
)
def test_under_mpirun(cluster, shared, binding, mpirun):
    if not shutil.which(mpirun.split()[0]):
        lacking(f"{mpirun.split()[0]} (Debian: openmpi-bin and mpich)")
    command = ["salloc", "-N2", "-n2", *mpirun.split(), binding.command, "--json"]
    report = json.loads(cluster.run(*command, cwd=shared, environ=binding.environ).stdout)
    assert report["ok"] and links(report) == [("node1", "node2"), ("node2", "node1")]


def test_host_lists_expand_as_in_slurm(cluster):
    chance = random.Random(4)

    def brackets():
        first, width = chance.randrange(120), chance.choice([1, 3])
        spans = [f"{first:0{width}}-{first + chance.randrange(3):0{width}}", str(first + 9)]
        return f"[{','.join(spans[: chance.randint(1, 2)])}]"

    for _ in range(20):
        shapes = ["login-a", f"gpu{brackets()}", f"r{brackets()}n{brackets()}"]
        hostlist = ",".join(chance.sample(shapes, chance.randint(1, 3)))
        expected = cluster.run("scontrol", "show", "hostnames", hostlist).stdout.split()
        assert launchers.expand_hostlist(hostlist) == expected


TASK = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}


@pytest.mark.parametrize(
    "environ, arguments, cause",
    [
        (TASK, ["--shared-dir=/proc"], "cannot write in /proc"),
        ({**TASK, "SLURM_PROCID": 2}, [], "name no task"),
        ({"PMI_RANK": 0, "PMI_SIZE": 2, "MPI_LOCALRANKID": 0}, [], "only this run uses"),
        ({"PMI_RANK": 0, "PMI_SIZE": 2}, [], "only this run uses"),
    ],
)
def test_a_run_that_cannot_meet_says_why(binding, environ, arguments, cause):
    assert cause in problems(binding.report(*arguments, environ=environ, status=1))


@pytest.mark.parametrize(
    "line, expected",
    [
        ("[ $SLURM_PROCID = 1 ] || {}; true", "Only this node was checked"),
        ("[ $SLURM_PROCID = 1 ] || srun --overlap -N2 -n2 {}; true", "2 tasks on node1, node2"),
        ("exec {}", "2 tasks on node1, node2"),
    ],
)
@pytest.mark.sweep_all_but("exec")
def test_under_srun_pty_only_the_shell_is_alone(cluster, shared, binding, line, expected):
    command = ["srun", "-N2", "--pty", "bash", "-c", line.format(binding.command)]
    terminal = ["script", "--quiet", "--return", "--command", shlex.join(command), "/dev/null"]
    assert expected in cluster.run(*terminal, cwd=shared, environ=binding.environ).stdout


@pytest.mark.sweep
def test_a_deaf_node_is_named_though_the_other_starts_late(srun, binding, tmp_path):
    deaf = """
import asyncio
if socket.gethostname() == "node2":
    listen = ucp.create_listener
    async def ignore(endpoint): await asyncio.sleep(600)
    ucp.create_listener = lambda _: listen(ignore)"""
    script = '[ $(hostname) = node1 ] && sleep 2; exec "$@"'
    report = srun("--timeout=18", script=script, environ=binding.altered(tmp_path, deaf), status=1)
    assert len(report["problems"]) == 1 and "from node1 to node2" in problems(report)


def test_a_task_that_stalls_still_learns_of_the_pass(srun):
    script = """
        [ $SLURM_PROCID = 2 ] || exec "$@"
        "$@" & until [ -e .ucx*/echo.2 ]; do sleep 0.01; done
        kill -STOP $!; sleep 5; kill -CONT $!; wait $!"""
    assert srun(options="-N3", script=script)["ok"]


def test_a_hangup_clears_up(binding, tmp_path):
    script = '"$0" & until [ -e .ucx*/host.0 ]; do sleep 0.05; done; kill -HUP $!; wait $!'
    # The tests themselves may run under nohup.
    command = ["env", "--default-signal=HUP", "bash", "-c", script, binding.command]
    result = isolated(*command, env=binding.env(TASK), cwd=tmp_path, status=1)
    assert "interrupted" in result.stdout and list(tmp_path.iterdir()) == []


def test_what_a_killed_run_left_is_not_taken_for_this_ones(binding, tmp_path):
    killed = "until [ -e .ucx*/host.0 ]; do sleep 0.05; done; kill -KILL $!"
    script = f'"$0" & {killed}; "$0"'
    result = isolated(
        "bash", "-c", script, binding.command, env=binding.env(TASK), cwd=tmp_path, status=1
    )
    assert "belongs to another run" in result.stdout


@pytest.mark.parametrize("node", ["node1", "node2"])
@pytest.mark.sweep_all_but("node2")
def test_a_node_with_another_release_gets_one_clear_failure(srun, released, node):
    # Either release may be the first to report, so the older is held once it has joined.
    script = f"""
        [ $(hostname) = {node} ] || exec "$@"
        PYTHONPATH=$PYTHONPATH:{released}/helper {sys.executable} -m ucx_check --json &
        until [ -e .ucx*/host.$SLURM_PROCID ]; do sleep 0.01; done; kill -STOP $!
        while [ -d .ucx* ] && [ ! -e .ucx*/verdict ]; do sleep 0.01; done
        kill -CONT $!; wait $!"""
    (problem,) = srun(script=script, status=1)["problems"]
    assert problem.startswith(f"{node} runs another release of the check")


@pytest.mark.slow
@pytest.mark.sweep
def test_under_intel_mpi(binding, tmp_path):
    mpiexec = downloads.conda("impi_rt") / "bin/mpiexec"
    command = [mpiexec, "-launcher", "fork", "-n", "2", binding.command, "--json"]
    env = binding.env({"PATH": f"{binding.environ['PATH']}:{mpiexec.parent}"})
    report = json.loads(isolated(*command, env=env, cwd=tmp_path).stdout)
    assert report["ok"] and len(links(report)) == 2 and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "variables",
    [
        "PALS_APID=7 PALS_RANKID=$r PMI_SIZE=$n",
        "FLUX_JOB_ID=f1 FLUX_TASK_RANK=$r FLUX_JOB_SIZE=$n",
    ],
    ids=["PALS", "Flux"],
)
@pytest.mark.sweep_all_but("PALS")
def test_tasks_meet_by_a_launchers_documented_variables(cluster, shared, binding, variables):
    """srun only places them. Its own variables go, but for some that describe its daemons."""
    script = (
        f"r=$SLURM_PROCID n=$SLURM_NTASKS; SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=9 {variables} $0"
    )
    command = ["srun", "-N2", "sh", "-c", script + " --json", binding.command]
    report = json.loads(cluster.run(*command, cwd=shared, environ=binding.environ).stdout)
    assert report["ok"] and links(report) == [("node1", "node2"), ("node2", "node1")]


@pytest.mark.parametrize("sign", ["PALS_RANKID", "JSM_NAMESPACE_RANK", "PBS_NODENUM"])
def test_under_a_launcher_that_cannot_be_joined_each_task_says_so(binding, sign):
    found = findings(binding.report(environ={sign: 1, "PALS_APID": 7}), "nodes")
    assert found.startswith(f"warn: Only this node was checked. {sign} is set")


def test_there_a_requirement_fails_since_no_link_was_examined(binding):
    environ = {"PALS_RANKID": 1, "PALS_APID": 7}
    report = binding.report("--require-transport=tcp", environ=environ, status=1)
    assert "no link between nodes was held to what you require" in problems(report)


def test_unequal_mtus_are_named_and_setting_them_alike_cures_it(srun):
    script = """
        [ $(hostname) = node2 ] && ip link set eth0 mtu 9000
        "$@"; ip link set eth0 mtu 1500"""
    text = findings(srun(script=script), "mtu")
    assert "The MTU is 1500 on node1, but 9000 on node2" in text
    assert "The MTU is 9000 on node2, but 1500 on node1" in text
    assert findings(srun(), "mtu") == ""
