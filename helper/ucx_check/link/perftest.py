"""Times ucx_perftest, which is UCX with no Python above it, and so the limit."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO, Dict, Iterator, List, Mapping, NamedTuple, Sequence, Tuple

from ..facts.link import CUDA
from ..system import libraries
from ..system.libc import die_with_parent
from ..worker.process import end
from .transfer import TransferFailure

# In its CSV, after the name of the test.
MEDIAN_COLUMN, MEAN_COLUMN = 2, 4
TCP_LISTEN = "0A"


class Test(NamedTuple):
    """The server and the client must have the same plan and memory."""

    libucp: str
    plan: Sequence[Tuple[int, int]]
    memory: str
    deadline: float
    environ: Mapping[str, str]


def choices(environ: Mapping[str, str], may_use_cma: bool) -> List[Dict[str, str]]:
    """With cma and without, since neither is the quicker at every size."""
    return [{}] if "UCX_TLS" in environ or not may_use_cma else [{}, {"UCX_TLS": "^cma"}]


def _find(libucp: str) -> Path:
    command = libraries.in_prefix(libucp, "bin/ucx_perftest")
    if not command:
        raise TransferFailure(f"The UCX of {libucp} has no bin/ucx_perftest (Debian: ucx-utils).")
    return command


@contextlib.contextmanager
def _started(test: Test, *arguments: str) -> Iterator[Tuple["subprocess.Popen[bytes]", IO[bytes]]]:
    # Moved since its build, it would load the system's UCX.
    paths = [os.path.dirname(test.libucp), test.environ.get("LD_LIBRARY_PATH")]
    environ = {**test.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}
    with tempfile.NamedTemporaryFile("w") as batch, tempfile.TemporaryFile() as output:
        batch.writelines(f"size-{size} -s {size} -n {count} -w 2\n" for size, count in test.plan)
        batch.flush()
        command = [str(_find(test.libucp)), "-t", "tag_lat", "-b", batch.name]
        memory = ["-m", CUDA] if test.memory == CUDA else []
        try:
            process = subprocess.Popen(
                [*command, *memory, *arguments],
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise TransferFailure(f"Cannot run {command[0]}: {error.strerror}.") from None
        try:
            yield process, output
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


def _printed(output: IO[bytes]) -> List[str]:
    output.seek(0)
    return output.read().decode(errors="replace").splitlines()


def _failure(output: IO[bytes]) -> TransferFailure:
    return TransferFailure("\n  | ".join(["ucx_perftest failed:", *_printed(output)[-4:]]))


@contextlib.contextmanager
def server(test: Test) -> Iterator[int]:
    """Gives its port, once it listens."""
    port = _free_port()
    with _started(test, "-p", str(port)) as (process, output):
        while (
            process.poll() is None and not _is_listening(port) and time.monotonic() < test.deadline
        ):
            time.sleep(0.005)
        if process.poll() is not None:
            raise _failure(output)
        for loaded in libraries.named("ucp", libraries.mapped(process=process.pid)):
            # By directory, since in a wheel libucp.so and libucp.so.0 are two copies.
            if not os.path.samefile(os.path.dirname(loaded), os.path.dirname(test.libucp)):
                raise TransferFailure(f"{_find(test.libucp)} loads another UCX: {loaded}.")
        yield port


def client(test: Test, address: str, port: int) -> List[float]:
    """The one-way seconds of each size."""
    with _started(test, "-p", str(port), "-f", "-v", address) as (process, output):
        try:
            process.wait(max(0.0, test.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise TransferFailure("ucx_perftest did not end in time.") from None
        rows = [line.split(",") for line in _printed(output) if line.startswith("size-")]
        if len(rows) != len(test.plan):
            raise _failure(output)
    # UCX 1.9 gives no median for a short test.
    return [(float(row[MEDIAN_COLUMN]) or float(row[MEAN_COLUMN])) / 1e6 for row in rows]
