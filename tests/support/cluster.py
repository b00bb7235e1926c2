"""Nodes in namespaces of their own, with no route out. Three of them are under a real Slurm."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .commands import BARE_ENV, in_namespace, lacking, run, wait_until
from .modules import startup_file

NODES = ("node1", "node2", "node3")
SYSTEM_PATH = "/usr/sbin:/sbin:" + BARE_ENV["PATH"]
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd-%n.pid
SlurmctldLogFile={0}/slurmctld.log
SlurmdLogFile={0}/slurmd-%n.log
GresTypes=gpu
NodeName=node[1-3] CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
# Its status is that of task 0.
LAUNCH = """
count=$1; shift
for rank in $(seq $((count - 1)) -1 0); do
  PMI_RANK=$rank PMI_SIZE=$count PMI_JOBID=$$ nsenter --net --uts --mount --ipc --wd="$PWD" \
    --target "$(cat "$0/node$((rank + 1)).pid")" "$@" &
done
wait $!; status=$?; wait; exit $status
"""


class Cluster:
    def __init__(self, directory, first_process):
        self.directory, self.first_process = directory, first_process
        self.slurm = {"PATH": SYSTEM_PATH, "SLURM_CONF": str(directory / "slurm.conf")}

    def command(self, *words, node=None, cwd="/"):
        namespaces = ["--net", "--uts", "--mount", "--ipc"]
        enter = ["nsenter", "--target", self.first_process, "--pid", *namespaces]
        if node:
            process = (self.directory / f"{node}.pid").read_text().strip()
            enter += ["nsenter", "--target", process, *namespaces]
        return list(map(str, [*enter, "env", "--chdir", cwd, *words]))

    def run(self, *words, node=None, cwd="/", environ=(), **options):
        command = self.command(*words, node=node, cwd=cwd)
        return run(*command, env={**dict(environ), **self.slurm}, **{"timeout": 120, **options})

    def launch(self, count, *command, **options):
        """A task on each of the first nodes, with no launcher but its variables."""
        words = ["bash", "-c", LAUNCH, self.directory, count, *command]
        return self.run(*words, **options)

    def submit(self, modules, *job, cwd, status, meanwhile=None, user=(), environ=()):
        """Runs a job script from a shell with Lmod, and returns what it printed.

        `user` is a command prefix that becomes another. A `status` of None is any failure.
        """
        self.wait_until_idle()
        script = 'source "$0" && module use "$1" && shift && sbatch --parsable --output=out "$@"'
        shell = [*user, "bash", "-c", script, startup_file("lmod"), modules]
        number = self.run(*shell, *job, cwd=cwd, environ=environ).stdout.strip()
        if meanwhile:
            meanwhile()
        # `sbatch --wait` looks only every 32 s.
        jobs = ["squeue", "--format=%A"]
        wait_until(lambda: number not in self.run(*jobs).stdout.split(), seconds=400, pause=0.5)
        output = (cwd / "out").read_text()
        record = self.run("scontrol", "show", "job", number).stdout
        assert f" ExitCode={status}:0" in record or (
            status is None and "=COMPLETED" not in record
        ), output
        return output

    @contextlib.contextmanager
    def throttled(self, node, rate, inward=False):
        """What the node sends, or else what the switch sends to it."""
        device, where = (f"to-{node}", None) if inward else ("eth0", node)
        limit = ["tbf", "rate", rate, "burst", "32k", "latency", "400ms"]
        self.run("tc", "qdisc", "add", "dev", device, "root", *limit, node=where)
        try:
            yield
        finally:
            self.run("tc", "qdisc", "delete", "dev", device, "root", node=where)

    def processes(self, word):
        """The command lines that hold the word, in this cluster only."""
        return self.run("pgrep", "--list-full", "--full", word, status=None).stdout

    def start_slurm(self):
        (self.directory / "slurm.conf").write_text(SLURM_CONF.format(self.directory))
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm only wants two device files to hand out, and numbers them by their names.
        for number, device in enumerate(["/dev/full", "/dev/zero"]):
            (self.directory / f"gpu{number}").symlink_to(device)
        (self.directory / "gres.conf").write_text(
            f"Name=gpu File={self.directory}/gpu[0-1] Flags=nvidia_gpu_env\n"
        )
        self.run("slurmctld")
        for node in NODES:
            self.run("slurmd", "-N", node, node=node)
        self.wait_until_idle()

    def wait_until_idle(self):
        """Until then, a job may get other nodes than the first."""
        states = ["sinfo", "--noheader", "--Node", "--format=%t"]
        wait_until(lambda: self.run(*states).stdout.split() == ["idle"] * len(NODES))


@contextlib.contextmanager
def started(directory, count=3):
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons run only as root")
    for program in ("slurmctld", "slurmd", "srun", "nsenter", "pgrep"):
        if not shutil.which(program, path=SYSTEM_PATH):
            lacking(f"{program} (Debian: slurmctld, slurmd, slurm-client and procps)")
    # Every process of the cluster ends with the first of its process namespace.
    private = ["unshare", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc"]
    nodes = [f"node{number + 1}" for number in range(count)]
    script = ["sh", Path(__file__).with_name("cluster.sh"), directory, *nodes]
    command = in_namespace(*private, *script, network="loopback")
    with subprocess.Popen(command, env=BARE_ENV) as holder:
        try:
            wait_until(lambda: (directory / "ready").exists() or holder.poll())
            cluster = Cluster(directory, int(run("pgrep", "--parent", holder.pid).stdout))
            cluster.start_slurm()
            yield cluster
        finally:
            holder.kill()
