"""Two emulated machines with Soft-RoCE, which gives real verbs with no adapter."""

import contextlib
import itertools
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from .cluster import SYSTEM_PATH
from .commands import in_namespace, lacking, run, wait_until
from .downloads import kept

NODES = ("node1", "node2")
# Where a guest sees `Fabric.shared`.
SHARED = "/run/shared"
MODULES = "virtio_pci virtio_net 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm".split()
TOOLS = ("qemu-system-x86_64", "busybox", "modprobe", "rdma", "apt-get", "setpriv")
LONGEST_LIFE = 3600


def _tool(name):
    return shutil.which(name, path=SYSTEM_PATH)


def _kernel():
    """Debian's, unpacked and not installed, with only the modules that a guest loads."""

    def unpack(directory):
        (directory / "modules").mkdir(parents=True)
        listing = run("apt-cache", "depends", "linux-image-amd64").stdout
        package = re.search(r"Depends: linux-image-(\S+)", listing)
        run("apt-get", "download", f"linux-image-{package[1]}", cwd=directory, timeout=900)
        (archive,), tree = directory.glob("*.deb"), directory / "tree"
        run("dpkg", "--extract", archive, tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        run(_tool("depmod"), "--basedir", tree, package[1])
        options = ["--dirname", tree, "--set-version", package[1], "--show-depends", "--all"]
        needed = re.findall(r"insmod (\S+)", run(_tool("modprobe"), *options, *MODULES).stdout)
        names = [Path(shutil.copy(f, directory / "modules")).name for f in dict.fromkeys(needed)]
        (directory / "modules/order").write_text("\n".join(names))
        shutil.move(tree / f"boot/vmlinuz-{package[1]}", directory / "vmlinuz")
        shutil.rmtree(tree)
        archive.unlink()

    return kept("guest-kernel", unpack)


def _initramfs(directory):
    tree = directory / "initramfs"
    shutil.copytree(_kernel() / "modules", tree / "modules")
    for name in ("bin", "dev", "host"):
        (tree / name).mkdir()
    shutil.copy(_tool("busybox"), tree / "bin")
    Path(shutil.copy(Path(__file__).with_name("guest.sh"), tree / "init")).chmod(0o755)
    run("sh", "-c", "find . | bin/busybox cpio -o -H newc > ../initramfs.cpio", cwd=tree)
    return directory / "initramfs.cpio"


def _qemu(number, initramfs):
    # Of QEMU's kinds of cable, only a Unix socket neither drops packets nor delays them.
    cable = f"stream,server={'on' if number == 1 else 'off'},addr.type=unix"
    words = [_tool("qemu-system-x86_64"), "-nodefaults", "-no-reboot", "-display", "none"]
    words += ["-accel", "tcg", "-cpu", "Westmere", "-m", "2G", "-serial", "stdio"]
    words += ["-kernel", _kernel() / "vmlinuz", "-initrd", initramfs]
    words += ["-append", f"console=ttyS0 quiet panic=-1 mitigations=off node={number}"]
    for share in ("path=/,mount_tag=host,readonly=on", "path=shared,mount_tag=shared"):
        words += ["-virtfs", f"local,{share},security_model=none,multidevs=remap"]
    for net in (0, 1):
        words += ["-netdev", f"{cable},id=net{net},addr.path=cable{net}"]
        words += ["-device", f"virtio-net-pci,netdev=net{net},mac=52:54:00:00:0{net}:0{number}"]
    # It ends with the tests, and in any case in time.
    bounds = ["setpriv", "--pdeathsig", "TERM", "timeout", LONGEST_LIFE]
    return in_namespace(*bounds, *words, network="loopback")


class Job:
    def __init__(self, script):
        self._script = script

    def _part(self, name):
        path = self._script.with_suffix(f".{name}")
        return path.read_text() if path.exists() else ""

    def result(self, status=0, timeout=400):
        wait_until(lambda: self._part("status"), timeout, 0.2)
        out, err = self._part("out"), self._part("err")
        assert status in (None, int(self._part("status"))), (out + err)[-12000:]
        return subprocess.CompletedProcess([], int(self._part("status")), out, err)


class Fabric:
    def __init__(self, shared, guests):
        self.shared, self._guests, self._numbers = shared, guests, itertools.count()

    def start(self, node, *command, environ=(), setup=":"):
        script = self.shared / f"job{next(self._numbers)}"
        variables = {"PATH": SYSTEM_PATH, **dict(environ)}
        words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]
        # Root could lock memory past its limit.
        words = ["setpriv", "--bounding-set=-ipc_lock", *words]
        script.write_text(f"cd {SHARED} && {setup} && exec {shlex.join(map(str, words))}\n")
        self._guests[node].stdin.write(f"{SHARED}/{script.name}\n".encode())
        return Job(script)

    def run(self, node, *command, **options):
        return self.start(node, *command, **options).result().stdout

    def rdma_packets(self, node):
        """Those that the node has sent, as its kernel counts them."""
        return int(
            self.run(node, "cat", "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts")
        )

    def sent_bytes(self, node, device):
        return int(self.run(node, "cat", f"/sys/class/net/{device}/statistics/tx_bytes"))

    def set_port(self, node, state):
        self.run(node, "ip", "link", "set", "eth1", state)
        expected, file = (
            "ACTIVE" if state == "up" else "DOWN",
            "/sys/class/infiniband/rxe0/ports/1",
        )
        wait_until(lambda: expected in self.run(node, "cat", f"{file}/state"))


@contextlib.contextmanager
def started(directory):
    if platform.machine() != "x86_64" or not all(map(_tool, TOOLS)):
        lacking("Debian on x86_64, with qemu-system-x86, busybox-static and kmod")
    (shared := directory / "shared").mkdir()
    initramfs, guests = _initramfs(directory), {}
    with contextlib.ExitStack() as held:
        for number, node in enumerate(NODES, 1):
            console = held.enter_context(open(directory / f"{node}.log", "w"))
            streams = {
                "stdin": subprocess.PIPE,
                "stdout": console,
                "stderr": console,
                "bufsize": 0,
            }
            guest = subprocess.Popen(_qemu(number, initramfs), cwd=directory, **streams)
            held.enter_context(guest)
            held.callback(guest.terminate)
            guests[node] = guest
            wait_until((directory / "cable1").exists)
        for node, guest in guests.items():
            ready = shared / f"{node}.ready"
            wait_until(lambda r=ready, g=guest: r.exists() or g.poll() is not None, 300)
            assert ready.exists(), (directory / f"{node}.log").read_text()
        yield Fabric(shared, guests)
