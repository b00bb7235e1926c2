"""Runs the ucx-dask command. It imports Dask late, so that a task is seen to arrive at once."""

import argparse
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import List, Optional, Sequence, Tuple

from ucx_check.cluster import NodesError, launchers

from . import __version__
from .job import JobError, Options, say
from .job.meeting import Meeting

MOST_WORKERS = 4096
DESCRIBE_PYTHON = (
    "import sys, sysconfig; "
    "print(sys.implementation.cache_tag, sysconfig.get_path('purelib'), sep='\\n')"
)


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) <= MOST_WORKERS):
        raise argparse.ArgumentTypeError(f"give a number from 1 to {MOST_WORKERS}")
    return int(text)


def _directory(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(os.path.expandvars(text))).absolute()


def run_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ucx-dask run",
        usage="%(prog)s [OPTION...] SCRIPT [ARGUMENT...]",
        description="Start a Dask cluster on tls+ucx:// and run `python SCRIPT`, in which "
        "Client() finds it. Under srun, mpirun, mpiexec or flux run, each task is a worker. "
        "Exits with the script's status.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--workers", type=_count, metavar="N", help="with no launcher: how many to start here")
    add("--nthreads", type=_count, metavar="N", help="of a worker (default: its share of cores)")
    add("--memory-limit", metavar="SIZE", help="of a worker, such as 4GiB (default: its share)")
    add(
        "--interface",
        default=os.environ.get("INTERFACE"),
        type=str.strip,
        metavar="NAME",
        help="the network of TLS, such as ib0 (default: $INTERFACE, or else the usual route's)",
    )
    add(
        "--local-directory",
        type=_directory,
        metavar="DIR",
        help="where workers spill (default: the node's own scratch)",
    )
    add(
        "--dashboard-address",
        default=":0",
        metavar="ADDRESS",
        help="of the scheduler's pages, such as :8787 (default: any free port)",
    )
    add(
        "--shared-dir",
        type=_directory,
        metavar="DIR",
        help="a directory that every node can write (default: the current one)",
    )
    return parser


def _split(words: Sequence[str]) -> Tuple[List[str], List[str]]:
    """Returns our options, and the rest, which is for Python. Each of ours has one value."""
    end = 0
    while end < len(words) and (words[end].startswith("--") or words[end] == "-h"):
        if words[end] == "--":
            return list(words[:end]), list(words[end + 1 :])
        end += 1 if "=" in words[end] else 2
    return list(words[:end]), list(words[end:])


def _script_directory(words: Sequence[str]) -> Optional[str]:
    """Returns what Python puts first on the script's path, or None if there is no such script."""
    for word in words:
        if word.startswith(("-c", "-m")):
            return os.getcwd()
        if not word.startswith("-") and os.path.exists(word):
            path = os.path.realpath(word)
            return path if os.path.isdir(path) else os.path.dirname(path)
        if word.endswith(".py"):
            break
    return None


def parse(argv: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(prog="ucx-dask", description="Run Dask jobs on tls+ucx://.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("command", choices=["run"], help="see `ucx-dask run --help`")
    parser.parse_args(argv[:1])
    parser = run_parser()
    ours, script = _split(argv[1:])
    given = parser.parse_args(ours)
    if script and script[0] in ("python", "python3", sys.executable):
        del script[0]
    elif script and re.fullmatch(r"python[\d.]*", Path(script[0]).name):
        parser.error(
            f"the script runs in the workers' Python, and not in {script[0]}. Leave that word "
            "out. To use a virtual environment, activate it."
        )
    if not script:
        parser.error("name the script to run.")
    if not (directory := _script_directory(script)):
        name = next((word for word in script if not word.startswith("-")), script[0])
        parser.error(f"there is no script {name} in {os.getcwd()}.")
    return Options(script, directory, **vars(given))


def _enter_virtual_environment(argv: Sequence[str]) -> None:
    """Starts again in the active virtual environment, with its packages first on the path.

    A module's PYTHONPATH would otherwise outrank them.
    """
    venv = os.environ.get("VIRTUAL_ENV")
    if not venv or os.path.realpath(venv) == os.path.realpath(sys.prefix):
        return
    python = os.path.join(venv, "bin", "python3")
    try:
        answer = subprocess.check_output([python, "-I", "-c", DESCRIBE_PYTHON])
    except (OSError, subprocess.CalledProcessError):
        answer = b""
    tag, _, packages = os.fsdecode(answer).strip().partition("\n")
    if tag != sys.implementation.cache_tag:
        raise JobError(
            "{} is not of the module's Python {}.{}. ".format(venv, *sys.version_info)
            + "Deactivate it, or make it with that Python."
        )
    own_site = str(Path(__file__).parents[1])
    path = dict.fromkeys([packages, *os.environ.get("PYTHONPATH", "").split(":"), own_site])
    os.environ["PYTHONPATH"] = ":".join(filter(None, path))
    os.environ["PATH"] = f"{venv}/bin:{os.environ.get('PATH', os.defpath)}"
    if os.path.abspath(python) != os.path.abspath(sys.executable):
        os.execv(python, [python, "-m", "ucx_dask", *argv])


def _task(options: Options) -> Optional[launchers.Task]:
    task = launchers.current_task(os.environ)
    sign = launchers.sign_of_unknown_launcher(os.environ)
    if sign and not (task or options.workers):
        raise JobError(
            f"{sign} is set, by a launcher whose tasks cannot meet, so each would run the script. "
            "Use srun, mpirun or flux run. For a cluster on this machine alone, give --workers."
        )
    if task and options.workers not in (None, task.size):
        raise JobError(
            f"The launcher has started {task.size} tasks, and each is one worker. Leave out "
            f"--workers, or ask the launcher for {options.workers} tasks."
        )
    return task


def main(argv: Optional[Sequence[str]] = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    options = parse(argv)
    try:
        _enter_virtual_environment(argv)
        with Meeting(options.shared_dir, _task(options)) as meeting:
            # The backend comes first, since it names a Dask that is too old.
            importlib.import_module("ucx_dask.backend")
            from .job import task

            return task.run(options, meeting)
    except NodesError as error:
        say(" ".join(error.args))
    except ImportError as error:
        say(f"Dask cannot be used: {error}. Load the module of py-ucxx+dask, or pip install Dask.")
    except OSError as error:
        say(f"The job cannot run: {error}.")
    except JobError as error:
        if str(error):
            say(str(error))
        return error.status
    return 1
