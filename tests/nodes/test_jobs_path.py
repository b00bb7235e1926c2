"""Networks on which the check's own echo can work, though a job's would not."""

import contextlib
import json
import subprocess
import sys

import pytest
from support import downloads
from support.bindings import findings, line_of
from support.commands import lacking, wait_until

TWO = ("node1", "node2")


@pytest.fixture
def on_nodes(cluster):
    """Runs a script on each of two nodes, with its number in $n. Undone by a second script."""

    def each(script, nodes=TWO):
        for node in nodes:
            cluster.run("sh", "-ec", f"n={node[-1]}; {script}", node=node)

    with contextlib.ExitStack() as afterwards:

        def change(script, undo, nodes=TWO):
            each(script, nodes)
            afterwards.callback(each, undo, nodes)

        yield change


@pytest.fixture
def second_network(cluster):
    """A cable between the two nodes. Gives a function that names it, and sets its addresses."""
    made = []

    def plug(name, addressed=TWO):
        other = (cluster.directory / "node2.pid").read_text().strip()
        pair = ["index", "20", "type", "veth", "peer", "name", name, "index", "21", "netns", other]
        cluster.run("ip", "link", "add", name, *pair, node="node1")
        made.append(name)
        for node in TWO:
            if node in addressed:
                cluster.run(
                    "ip", "address", "add", f"203.0.113.{node[-1]}/24", "dev", name, node=node
                )
            cluster.run("ip", "link", "set", name, "up", node=node)
        state = ["cat", f"/sys/class/net/{name}/operstate"]
        wait_until(lambda: all(cluster.run(*state, node=node).stdout == "up\n" for node in TWO))

    yield plug
    for name in made:
        cluster.run("ip", "link", "delete", name, node="node1")


def firewall(on_nodes, rule, nodes=TWO):
    rules = f"table ip test {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
    on_nodes(f"nft '{rules}'", "nft delete table ip test", nodes)


@pytest.fixture
def nft(cluster):
    if cluster.run("nft", "list", "tables", status=None).returncode:
        lacking("nft (Debian: nftables)")


def raised(report):
    """But for what the tests' own set-up raises: their PATH, and the stand-in's note."""
    found = (each for each in report["findings"] if each["verdict"] == "warn")
    return [line_of(**each) for each in found if each["name"] not in ("python", "build")]


def test_two_healthy_networks_raise_nothing(srun, second_network):
    second_network("eth1")
    assert raised(srun()) == []


def test_get_address_on_a_network_that_ucx_may_not_use_fails_with_its_cure(srun, second_network):
    second_network("eth1")
    environ = {"UCX_NET_DEVICES": "eth1"}
    text = findings(srun(environ=environ, status=1), "address")
    assert "On node2, get_address() picks 192.0.2.2 of eth0, through which no data moves" in text
    assert "Through eth1 it does. -> Set UCXPY_IFNAME=eth1." in text
    assert raised(srun(environ={**environ, "UCXPY_IFNAME": "eth1"})) == []


def test_dasks_pick_is_tried_too(srun, second_network, on_nodes):
    second_network("eth1")
    on_nodes("ip route add default via 192.0.2.254", "ip route delete default")
    (note, _) = raised(srun(environ={"UCX_NET_DEVICES": "eth1", "UCXPY_IFNAME": "eth1"}))
    assert "Dask's ucx:// picks 192.0.2.2 of eth0" in note and "--interface eth1" in note


def test_data_that_changes_through_dasks_pick_alone_fails(
    srun, second_network, on_nodes, binding, tmp_path
):
    second_network("eth1")
    on_nodes("ip route add default via 203.0.113.254", "ip route delete default")
    code = """
from ucx_check.worker import memory
connect = ucp.create_endpoint
def through(address, port):
    if address.startswith("203."):
        memory.HostMemory.equal = lambda *_: False
    return connect(address, port)
ucp.create_endpoint = through"""
    report = srun(environ=binding.altered_check(tmp_path, code), status=1)
    assert "through 203.0.113.2" in report["problems"][0]
    assert "Run no job here" in report["problems"][0]


def test_ib0_with_an_address_on_one_node_only_names_the_other(srun, second_network):
    second_network("ib0", addressed=["node1"])
    text = findings(srun("--timeout=40", status=1), "address")
    assert "ib0 has an IPv4 address on node1, but none on node2" in text


@pytest.mark.sweep
def test_a_firewalled_public_network_names_the_private_one(nft, srun, second_network, on_nodes):
    second_network("eth1")
    # Slurm's own traffic, and that with the head node, still pass.
    firewall(
        on_nodes,
        'iifname "eth0" ip saddr 192.0.2.1-192.0.2.2 tcp dport != 6818 tcp sport != 6818 drop',
    )
    report = srun("--timeout=40", status=1)
    assert (
        "Set UCX_NET_DEVICES=eth1 on both nodes. With that, data moves." in report["problems"][0]
    )


@pytest.mark.sweep
def test_a_link_that_drops_each_connection_after_6_mb_fails(nft, srun, on_nodes):
    firewall(on_nodes, "ip protocol tcp ct bytes > 6000000 reject with tcp reset")
    assert "A link broke down while it was timed" in srun(status=1)["problems"][0]


def test_a_node_whose_only_address_is_on_a_bridge_names_the_setting(srun, on_nodes):
    move = "ip address delete 192.0.2.$n/24 dev {}; ip address add 192.0.2.$n/24 dev {}"
    bridge = "ip link add br0 type bridge; ip link set eth0 master br0; ip link set br0 up"
    wait = 'until [ "$(cat /sys/class/net/br0/operstate)" = up ]; do sleep 0.05; done'
    undo = f"{move.format('br0', 'eth0')}; ip link delete br0; ip neighbour flush all"
    on_nodes(f"{bridge}; {move.format('eth0', 'br0')}; {wait}", undo)
    report = srun(environ={"UCXPY_IFNAME": "br0"}, status=1)
    assert "br0 is a bridge, which UCX skips" in findings(report, "devices")
    assert "Set UCX_TCP_BRIDGE_ENABLE=y on both nodes. With that" in report["problems"][0]


def with_file(node, path, text, tmp_path):
    """A task's script, under which that node shows the text at the path."""
    (tmp_path / "file").write_text(text)
    mount = f'mount --bind {tmp_path}/file {path} && exec "$@"'
    return (
        f"""[ $(hostname) = {node} ] && exec unshare --mount sh -c '{mount}' sh "$@"; exec "$@" """
    )


def test_a_port_that_has_trained_low_is_named(srun, tmp_path):
    script = with_file("node2", "/sys/class/net/eth0/speed", "2500", tmp_path)
    expected = "far below the others' 10 Gbit/s: node2: 2.5 Gbit/s"
    assert expected in findings(srun(script=script), "links")


def test_tcp_beside_an_active_rdma_port_fails_unless_it_is_allowed(srun):
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    mock = (
        "mkdir /dev/shm/net-$$ && cp -a /sys/class/net/. /dev/shm/net-$$ && "
        "mount -t tmpfs none /sys/class && mv /dev/shm/net-$$ /sys/class/net && "
        f'mkdir -p {port} && echo "4: ACTIVE" > {port}/state && exec "$@"'
    )
    script = f"""exec unshare --mount sh -c '{mock}' sh "$@" """
    (problem,) = srun(script=script, status=1)["problems"]
    assert "The data took tcp/eth0, though this node has an active RDMA port" in problem
    assert srun("--require-transport=tcp", script=script)["ok"]


@pytest.mark.sweep
def test_equal_links_between_busy_nodes_raise_no_alarm(srun):
    spin = [
        sys.executable,
        "-c",
        "import time\nend = time.time() + 280\nwhile time.time() < end: pass",
    ]
    load = [subprocess.Popen(spin) for _ in range(15)]
    try:
        reports = [srun("--timeout=100") for _ in range(3)]
    finally:
        for process in load:
            process.kill()
            process.wait()
    assert list(map(raised, reports)) == [[]] * 3


@pytest.fixture
def dask(cluster, ucxx, tmp_path):
    """Starts Dask's commands on the nodes, and gives the check's report from node3."""
    paths = [
        ucxx.site_dir,
        downloads.dask_site(downloads.NEWER_DASK),
        downloads.dask_backend_site(),
    ]
    env = ucxx.env({"PYTHONPATH": ":".join(map(str, paths)), "HOME": tmp_path, "TMPDIR": tmp_path})
    log = tmp_path / "log"

    def start(node, *arguments):
        script = f'"$@" >> {log} 2>&1 & echo $!'
        command = ["sh", "-c", script, "sh", sys.executable, "-m", "dask", *arguments]
        started.append(cluster.run(*command, node=node, environ=env).stdout.strip())

    def check(address, ready, count):
        wait_until(lambda: log.read_text().count(ready) >= count)
        command = [ucxx.command, "dask", "--json", "--timeout=30"]
        result = cluster.run(*command, "--scheduler", address, node="node3", environ=env, status=1)
        return json.loads(result.stdout)

    started = []
    yield start, check
    cluster.run("kill", "-KILL", *started)


def test_workers_that_reach_the_scheduler_but_not_each_other_are_named(nft, dask, on_nodes):
    start, check = dask
    firewall(on_nodes, "ip saddr 192.0.2.1 drop", ["node2"])
    start("node3", "scheduler", "--protocol", "tls+ucx")
    for node in ("node1", "node2", "node3"):
        start(node, "worker", "--no-nanny", "--worker-port=7000", "tls+ucx://192.0.2.3:8786")
    (problem,) = check("tls+ucx://192.0.2.3:8786", "Registered to", 3)["problems"]
    assert "tls+ucx://192.0.2.1:7000 to tls+ucx://192.0.2.2:7000: no answer" in problem
    assert "192.0.2.3" not in problem


def test_a_firewall_that_admits_only_dasks_port_names_ucxs_range(nft, dask, on_nodes):
    start, check = dask
    firewall(on_nodes, "ip saddr 192.0.2.3 tcp dport != 8786 drop", ["node1"])
    start("node1", "scheduler", "--protocol", "ucx", "--host", "192.0.2.1")
    (problem,) = check("ucx://192.0.2.1:8786", "Scheduler at", 1)["problems"]
    assert "UCX_TCP_PORT_RANGE" in problem and "Check that it runs" not in problem
