"""Parses the command line of ucx-py-check."""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Union

from . import __version__, choice
from .bindings import BINDINGS, Binding
from .facts import rates, transports
from .facts.link import CUDA, HOST, MEMORIES
from .facts.run import Demands

LONGEST_TIMEOUT = 86400
DEFAULT_ROUNDS, MOST_ROUNDS = 8, 1000
# On a GPU, each sample starts CUDA anew.
CHECK_TIMEOUT, BENCH_TIMEOUT, GPU_BENCH_TIMEOUT = 60.0, 90.0, 240.0
DASK_PORT = ":8786"
PLOT_FILE = "ucx-py-bench.png"


class Options(NamedTuple):
    command: Optional[str]
    json: bool
    bindings: List[Binding]
    timeout: float
    demands: Demands
    first_imports: List[str]
    no_transfer: bool
    shared_dir: Optional[Path]
    local: bool
    rounds: int
    memory: str
    tries: List[Dict[str, str]]
    plot: Optional[Path]
    # An address, or a file that holds one.
    scheduler: Union[str, Path, None]


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"give seconds above 0 and at most {LONGEST_TIMEOUT}")
    return value


def count(text: str) -> int:
    if not 0 < int(text) <= MOST_ROUNDS:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {MOST_ROUNDS}")
    return int(text)


def transport_names(text: str) -> List[str]:
    names = re.findall(r"[^\s,]+", text.lower()) or [""]
    for name in names:
        if name not in transports.NAMES:
            known = ", ".join(sorted(transports.NAMES))
            raise argparse.ArgumentTypeError(f"{name!r} is no transport. Choose from {known}")
    return names


def rate(text: str) -> float:
    try:
        return rates.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None


def memory_name(text: str) -> str:
    name = text.strip().lower()
    return {"gpu": CUDA, "cpu": HOST}.get(name, name)


def module_names(text: str) -> List[str]:
    names = re.findall(r"[^\s,]+", re.sub(r"^\s*import\s", "", text)) or [""]
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise argparse.ArgumentTypeError(f"{name!r} is not a module's name, as mpi4py.MPI is")
    return names


def settings(text: str) -> Dict[str, str]:
    words = shlex.split(text)
    if not words or not all(re.match(r"[A-Za-z_]\w*=", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 'NAME=VALUE NAME=VALUE'")
    return dict(word.split("=", 1) for word in words)


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text))


def address(text: str) -> str:
    cleaned = text.strip().strip("'\"").rstrip("/")
    parts = re.fullmatch(r"([\w+]+://)?(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?", cleaned)
    if not parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form tls+ucx://node1:8786")
    return f"{(parts[1] or 'tcp://').lower()}{parts[2]}{parts[3] or DASK_PORT}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ucx-py-check",
        description="Check that UCX-Py or UCXX loads the right UCX, and moves data through it: "
        "within this node, or between the nodes that a launcher starts it on. Exits with 0 "
        "if so, and 1 if not.",
    )
    add = parser.add_argument
    add(
        "command",
        nargs="?",
        type=str.lower,
        choices=["bench", "dask"],
        help="also measure the speed (bench), or prove a job of `ucx-dask run` (dask)",
    )
    add("--version", action="version", version=f"%(prog)s {__version__}")
    add("--json", action="store_true", help="print the report as JSON")
    add(
        "--binding",
        type=choice.module_name,
        choices=list(BINDINGS),
        help="the binding to check (default: the loaded module's, or else UCXX)",
    )
    add(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help=f"end within this time (default: {CHECK_TIMEOUT:.0f}; {BENCH_TIMEOUT:.0f} for "
        f"bench, and {GPU_BENCH_TIMEOUT:.0f} on GPU memory)",
    )
    add(
        "--require-transport",
        type=transport_names,
        action="extend",
        default=[],
        metavar="NAME",
        help="fail unless the data takes this transport, such as ib, rc or shm; or cuda_ipc, "
        "for GPU memory",
    )
    add("--require-gpu", action="store_true", help="fail unless data moves from GPU memory")
    add(
        "--min-bandwidth",
        type=rate,
        metavar="RATE",
        help=f"fail if a link is slower than this, such as {rates.EXAMPLES}",
    )
    add(
        "--with",
        dest="first_imports",
        type=module_names,
        action="extend",
        default=[],
        metavar="MODULE",
        help="import this ahead of the binding, as the job does: mpi4py.MPI or torch, say",
    )
    add("--no-transfer", action="store_true", help="check this node only, and open no port")

    add = parser.add_argument_group("on several nodes").add_argument
    add(
        "--shared-dir",
        type=path,
        metavar="DIR",
        help="a directory that every node can write (default: the current one)",
    )
    add("--local", action="store_true", help="let each task check its own node alone")

    add = parser.add_argument_group("with dask").add_mutually_exclusive_group().add_argument
    add(
        "--scheduler",
        type=address,
        metavar="ADDRESS",
        help="examine the workers of this running cluster, and start none",
    )
    add(
        "--scheduler-file",
        dest="scheduler",
        type=path,
        metavar="FILE",
        help="the same, with the address from the scheduler's file",
    )

    add = parser.add_argument_group("with bench").add_argument
    add(
        "--rounds",
        type=count,
        metavar="N",
        help=f"the most rounds to run, as the timeout allows (default: {DEFAULT_ROUNDS})",
    )
    add("--memory", type=memory_name, choices=MEMORIES, help="where the data lies (default: host)")
    add(
        "--try",
        dest="tries",
        type=settings,
        action="append",
        default=[],
        metavar="'NAME=VALUE ...'",
        help="add a row with these variables; it is measured, and never recommended",
    )
    add(
        "--plot",
        type=path,
        nargs="?",
        const=PLOT_FILE,
        metavar="FILE",
        help=f"draw the results with matplotlib (default: {PLOT_FILE})",
    )
    return parser


def _vet_plot(parser: argparse.ArgumentParser, plot: Path) -> None:
    """Refuses a plot that cannot be written, before the benchmark has taken its minute."""
    from .bench import output

    try:
        formats = output.plot_formats()
    except ImportError as error:
        parser.error(f"--plot needs matplotlib ({error}). Install it, or use --json.")
    if plot.suffix[1:].lower() not in formats:
        parser.error(f"--plot: {plot} names no format. End it with .png, .svg or .pdf.")
    if not os.access(plot.parent, os.W_OK):
        parser.error(f"--plot: cannot write in {plot.parent}. Give another directory.")


def _with_units_joined(words: Sequence[str]) -> List[str]:
    """Rejoins a rate such as 10 GB/s, which the shell splits unless it is quoted."""
    joined: List[str] = []
    for word in words:
        if joined and joined[-1][-1:].isdigit() and re.fullmatch(rates.UNIT, word, re.IGNORECASE):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _demands(given: argparse.Namespace) -> Demands:
    names, gpu, bandwidth = map(
        vars(given).pop, ("require_transport", "require_gpu", "min_bandwidth")
    )
    ipc = transports.CUDA_IPC in names
    for_host = [name for name in names if name != transports.CUDA_IPC]
    return Demands(for_host, bandwidth, gpu or ipc or given.memory == CUDA, ipc)


def parse(argv: Optional[Sequence[str]]) -> Options:
    parser = _parser()
    given = parser.parse_args(_with_units_joined(sys.argv[1:] if argv is None else argv))
    given.demands = _demands(given)
    bench = given.command == "bench"
    if given.scheduler and given.command != "dask":
        parser.error("a scheduler is examined by `ucx-py-check dask`.")
    if given.no_transfer and (bench or any(given.demands)):
        parser.error("bench, --min-bandwidth and --require-* move data. Leave out --no-transfer.")
    if not bench and (given.rounds or given.tries or given.plot or given.memory):
        parser.error("--rounds, --memory, --try and --plot belong to `ucx-py-check bench`.")
    if given.plot:
        _vet_plot(parser, given.plot)
    binding = vars(given).pop("binding")
    given.bindings = [BINDINGS[binding]] if binding else list(BINDINGS.values())
    given.memory = given.memory or HOST
    bench_timeout = GPU_BENCH_TIMEOUT if given.memory == CUDA else BENCH_TIMEOUT
    given.timeout = given.timeout or (bench_timeout if bench else CHECK_TIMEOUT)
    given.rounds = given.rounds or DEFAULT_ROUNDS
    return Options(**vars(given))
