"""Running programs, with a time limit and, where they could reach out, a private network."""

import csv
import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
HELPER = CHECKOUT / "helper"
NETNS = Path(__file__).with_name("netns.sh")
NAMESPACE_ADDRESS = "192.0.2.1"
BARE_ENV = {"PATH": "/usr/bin:/bin"}
# As after activating the environment that the tests run in.
ACTIVE_ENV = {"PATH": f"{os.path.dirname(sys.executable)}:{BARE_ENV['PATH']}"}

with open(CHECKOUT / "tests/data/releases.csv", newline="") as table:
    RELEASES = {row["version"]: row for row in csv.DictReader(table)}


def lacking(what):
    """Skip for want of something that a machine can be given. --no-skips makes it a failure."""
    pytest.skip(f"needs {what}")


def wait_until(condition, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def run(*command, status=0, timeout=300, **options):
    """Return the finished process. `status` is the exit status to insist on, or None for any."""
    command = [str(word) for word in command]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        start_new_session=True,
        **options,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    result = subprocess.CompletedProcess(command, process.returncode, out, err)
    result.output = out + err
    if status is not None and process.returncode != status:
        pytest.fail(f"{command} exited with {process.returncode}\n{result.output[-12000:]}")
    return result


def ucx_paths_command(*arguments, environ=(), python=sys.executable, wrap=(), **options):
    """Runs ucx-paths from the checkout, in an environment that holds only what is given."""
    launcher = f"import sys; sys.path.insert(0, {str(HELPER)!r}); import ucx_tools.__main__"
    env = {name: str(value) for name, value in {**BARE_ENV, **dict(environ)}.items()}
    return run(*wrap, python, "-c", launcher, *arguments, env=env, **options)


@functools.cache
def _namespace_error():
    probe = run("sh", NETNS, "veth", "true", status=None)
    return probe.output.strip() if probe.returncode else None


def in_namespace(*command, network="veth"):
    if _namespace_error() is not None:
        lacking(f"network namespaces, unshare and ip ({_namespace_error()})")
    return ["/bin/sh", str(NETNS), network, *map(str, command)]


def isolated(*command, network="veth", **options):
    return run(*in_namespace(*command, network=network), **options)


def with_mount(source, target, *command):
    """Within `isolated`, the command sees `source` at `target`."""
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    return ["sh", "-c", script, "sh", source, target, *command]


def after(script, *command):
    """Within `isolated`, the command runs after a script that may use ip and ulimit."""
    return [
        "bash",
        "-ec",
        f'ip() {{ PATH=$PATH:/sbin command ip "$@"; }}\n{script}\nexec "$@"',
        "bash",
        *command,
    ]


def hiding(*directories):
    """A command prefix under which those of the directories that exist are empty."""
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    mounts = [["sh", "-c", script, path] for path in directories if os.path.isdir(path)]
    return in_namespace(*(word for mount in mounts for word in mount), network="loopback")
