"""Who may read a cluster's pages. A second Unix user asks too, so these need root."""

import asyncio
import json
import os
import subprocess
import sys
import urllib.parse
from pathlib import Path
from unittest.mock import patch

import distributed
import psutil
from cluster_scenarios import QUIET, other_key, security_of, started
from ucx_dask import private_http

STRANGER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
FETCH = """
import json, sys, urllib.error, urllib.request
def fetch(url):
    try:
        answer = urllib.request.urlopen(url, timeout=60)
    except urllib.error.HTTPError as error:
        answer = error
    return answer.status, answer.read().decode(errors="replace")
print(json.dumps(list(map(fetch, sys.argv[1:]))))
"""


def fetched(prefix, *urls):
    command = [*prefix, "/usr/bin/python3", "-c", FETCH, *urls]
    return json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"]}, cwd="/"))


def statuses(prefix, *urls):
    return {status for status, _ in fetched(prefix, *urls)}


def http_origins(dask_addresses):
    """Returns each port of this network namespace that is not Dask's own, by each way to it."""
    dasks = {int(address.rpartition(":")[2]) for address in dask_addresses}
    ways = {"0.0.0.0": ["127.0.0.1", "192.0.2.1", "[::ffff:127.0.0.1]"], "::": ["[::1]"]}
    return [
        f"http://{host}:{each.laddr.port}"
        for each in psutil.net_connections()
        if each.status == "LISTEN" and each.laddr.port not in dasks
        for host in ways.get(each.laddr.ip, [each.laddr.ip.replace("::1", "[::1]")])
    ]


def origins_of(client):
    workers = client.scheduler_info()["workers"]
    nannies = filter(None, (each["nanny"] for each in workers.values()))
    return http_origins([client.scheduler.address, *workers, *nannies])


def assert_closed(client, least):
    origins = origins_of(client)
    pages = [origin + page for origin in origins for page in ("/health", "/metrics", "/none")]
    assert len(origins) >= least and statuses(STRANGER, *pages) == {403}, origins
    assert statuses([], *(page for page in pages if "none" not in page)) == {200}


def a_local_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "0.0.0.0"}
    with distributed.LocalCluster(protocol="tls+ucx", **options) as cluster:
        with distributed.Client(cluster) as client:
            assert_closed(client, 5)
            link = client.dashboard_link
            logs = urllib.parse.urljoin(link, "/info/main/logs.html")
            assert statuses([], link, logs) == {200} and "Bokeh" in fetched([], link)[0][1]
            (status, text), *_ = fetched(STRANGER, link, logs)
            port = urllib.parse.urlsplit(link).port
            assert status == 403 and f"ssh -J LOGIN_NODE -L 8787:192.0.2.1:{port} " in text, text
            # A worker that the nanny starts again is closed too.
            client.restart()
            assert_closed(client, 5)


def dasks_commands(*options):
    file = ["--scheduler-file", "scheduler.json", *options]
    with started("scheduler", *file), started("worker", "--no-nanny", *file):
        with distributed.Client(scheduler_file="scheduler.json") as client:
            client.wait_for_workers(1, timeout=100)
            assert_closed(client, 4)


def by_ipv6():
    async def main():
        options = {"protocol": "tls+ucx", "host": "[::1]", "port": 0}
        async with distributed.Scheduler(**options) as scheduler:
            async with distributed.Worker(scheduler.address, **options) as worker:
                pages = [f"{o}/health" for o in http_origins([scheduler.address, worker.address])]
                assert len(pages) == 2 and all("[::1]" in page for page in pages), pages
                for prefix, status in (([], 200), (STRANGER, 403)):
                    assert await asyncio.to_thread(statuses, prefix, *pages) == {status}

    asyncio.run(main())


def opened_by_the_setting():
    options = {**QUIET, "processes": False}
    with distributed.LocalCluster(protocol="tls+ucx", **options) as cluster:
        origins = origins_of(cluster.get_client())
        assert len(origins) == 3 and statuses(STRANGER, *(o + "/metrics" for o in origins)) == {
            200
        }


def an_early_caller_is_cut_off():
    """A scheduler's HTTP port is open from its construction, and Dask loads us at its start."""
    early = "import socket, sys; s = socket.create_connection(('127.0.0.1', sys.argv[1])); "
    early += r"print(flush=True); input(); s.sendall(b'GET /health HTTP/1.0\r\n\r\n'); "
    early += "sys.exit(b'200' in s.recv(99))"

    async def main():
        scheduler = distributed.Scheduler(protocol="tls+ucx", dashboard_address="127.0.0.1:0")
        command = [*STRANGER, "/usr/bin/python3", "-c", early, str(scheduler.http_server.port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": "/"}
        caller = await asyncio.create_subprocess_exec(*command, **pipes)
        await caller.stdout.readline()
        await asyncio.sleep(0.2)
        async with scheduler:
            await caller.communicate(b"\n")
        assert caller.returncode == 0

    asyncio.run(main())


def a_caller_who_cannot_be_told_from_a_stranger():
    async def main():
        options = {"protocol": "tls+ucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with distributed.Scheduler(**options) as scheduler:
            page = f"http://127.0.0.1:{scheduler.http_server.port}/health"

            async def status(**files):
                """Asks as the owner, while these files stand in for the kernel's."""
                for name, text in files.items():
                    Path(name).write_text(text)
                paths = {"SOCKET_TABLES": tables, **{name: Path(name) for name in files}}
                with patch.multiple(private_http, **paths):
                    return await asyncio.to_thread(statuses, [], page)

            own, tables = str(os.geteuid()), private_http.SOCKET_TABLES
            # In a user namespace, every stranger shows as the overflow user.
            assert await status(OVERFLOW_UID=own, UID_MAP=f"{own} 1000 1") == {403}
            assert await status(OVERFLOW_UID=own, UID_MAP="0 0 4294967295") == {200}
            assert await status(OVERFLOW_UID="65534", UID_MAP=f"{own} 1000 1") == {200}
            tables = [Path("/")]
            assert await status() == {403}

    asyncio.run(main())


def jupyter(protocol):
    options = {"protocol": protocol, "jupyter": True, "dashboard_address": "127.0.0.1:0"}
    if protocol == "tls":
        options.update(security=security_of(other_key()), preload="ucx_dask.private_http")

    async def main():
        async with distributed.Scheduler(**options) as scheduler:
            (origin,) = http_origins([scheduler.address])
            assert os.environ["DASK_SCHEDULER_ADDRESS"] == scheduler.address
            for prefix, status in (([], 200), (STRANGER, 403)):
                page = f"{origin}/jupyter/api/contents"
                assert await asyncio.to_thread(statuses, prefix, page) == {status}
            os._exit(0)

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
