"""Times ucx_perftest, which is UCX with no Python above it, and so the limit."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO, Dict, Iterator, List, Mapping, Sequence, Tuple

from .. import libraries
from ..libc import die_with_parent
from ..process import end

# In its CSV, after the name of the test.
MEDIAN_COLUMN, MEAN_COLUMN = 2, 4
TCP_LISTEN = "0A"


class PerftestFailure(Exception):
    pass


def choices(environ: Mapping[str, str]) -> List[Dict[str, str]]:
    """With cma and without, since neither is the quicker at every size."""
    return [{}] if "UCX_TLS" in environ else [{}, {"UCX_TLS": "^cma"}]


def _find(libucp: str) -> Path:
    command = libraries.in_prefix(libucp, "bin/ucx_perftest")
    if not command:
        raise PerftestFailure(f"The UCX of {libucp} has no bin/ucx_perftest (Debian: ucx-utils).")
    return command


@contextlib.contextmanager
def _started(
    command: List[str], environ: Mapping[str, str], output: IO[bytes]
) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        process = subprocess.Popen(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=die_with_parent,
        )
    except OSError as error:
        raise PerftestFailure(f"Cannot run {command[0]}: {error.strerror}.") from None
    try:
        yield process
    finally:
        end(process)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    """Found without connecting, since the server takes one client only."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


def _parse(text: str, tests: int) -> List[float]:
    rows = [line.split(",") for line in text.splitlines() if line.startswith("size-")]
    if len(rows) != tests:
        raise PerftestFailure("\n  | ".join(["ucx_perftest failed:", *text.splitlines()[-4:]]))
    # UCX 1.9 gives no median for a short test.
    return [(float(row[MEDIAN_COLUMN]) or float(row[MEAN_COLUMN])) / 1e6 for row in rows]


def measure(
    libucp: str, plan: Sequence[Tuple[int, int]], deadline: float, environ: Mapping[str, str]
) -> List[float]:
    """The one-way seconds of each size."""
    # Moved since its build, it would load the system's UCX.
    paths = [os.path.dirname(libucp), environ.get("LD_LIBRARY_PATH")]
    environ = {**environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}
    port = _free_port()
    with contextlib.ExitStack() as stack:
        batch = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        batch.writelines(f"size-{size} -s {size} -n {count} -w 2\n" for size, count in plan)
        batch.flush()
        log, results = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        command = [str(_find(libucp)), "-t", "tag_lat", "-b", batch.name, "-p", str(port)]
        server = stack.enter_context(_started(command, environ, log))
        while server.poll() is None and not _is_listening(port) and time.monotonic() < deadline:
            time.sleep(0.005)
        if server.poll() is not None:
            results = log
        else:
            for loaded in libraries.named("ucp", libraries.mapped(process=server.pid)):
                # By directory, since in a wheel libucp.so and libucp.so.0 are two copies.
                if not os.path.samefile(os.path.dirname(loaded), os.path.dirname(libucp)):
                    raise PerftestFailure(f"{command[0]} loads another UCX: {loaded}.")
            client = stack.enter_context(
                _started([*command, "-f", "-v", "127.0.0.1"], environ, results)
            )
            try:
                client.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                raise PerftestFailure("ucx_perftest did not end in time.") from None
        results.seek(0)
        return _parse(results.read().decode(errors="replace"), len(plan))
