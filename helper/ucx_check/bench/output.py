"""The benchmark's results as a table and as a plot."""

import importlib
import shlex
import statistics
import textwrap
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

from ..facts.bench import LIMIT, Advice, Bench, Cell, Row
from ..facts.link import CUDA
from ..facts.node import NodeFacts
from ..facts.rates import size_text
from .tunings import DEFAULT, spins

NAME_WIDTH = 20
FOR_DASK = "# For Dask, write the protocol tls+ucx://. It needs none of these settings."
LAYOUT = f"{{:>7}}  {{:{NAME_WIDTH}}}{{:>12}}{{:>12}}{{:>10}}{{:>8}}"


def _settings_text(settings: Dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in settings.items())


def _advice(workload: str, advice: Advice, more_gains: Sequence[str] = ()) -> List[str]:
    if not advice.settings:
        return [f"For {workload}, use no tuning: none gains more than the noise or its price."]
    gains = [*(f"{g.speedup:.1f}x at {size_text(g.bytes)}" for g in advice.gains), *more_gains]
    remarks = [f"Gain: {', '.join(gains)}."] if gains else []
    remarks += [f"Price: {price}" for price in advice.prices]
    # As comments, so that all of it can be pasted.
    notes = [
        textwrap.fill(r, 96, initial_indent="  # ", subsequent_indent="  #   ") for r in remarks
    ]
    return [f"For {workload}:", f"  export {_settings_text(advice.settings)}", *notes]


def _cpu_saved(bench: Bench, advice: Advice) -> List[str]:
    cpu = {row.name: row.waiting_cpu or 0 for row in bench.results}
    tuned, plain = cpu[advice.name], cpu[DEFAULT.name]
    text = f"a waiting receive takes {tuned:.0%} of a core in place of {plain:.0%}"
    return [text] if spins(plain, tuned) else []


def _where(bench: Bench) -> str:
    memory = " from GPU memory" if bench.memory == CUDA else ""
    if len(bench.nodes) > 1:
        return f"{memory} between {' and '.join(bench.nodes)}"
    return f"{memory} on {bench.machine}"


def _line(size: str, name: str, cell: Cell, share: Optional[float]) -> str:
    return LAYOUT.format(
        size,
        name,
        f"{cell.seconds * 1e6:.2f}",
        f"{cell.bytes_per_second / 1e6:.1f}",
        "-" if share is None else f"{share:.1%}",
        "-" if cell.spread is None else f"{cell.spread:.0%}",
    )


def table(bench: Bench) -> str:
    first = bench.results[0]
    lines = [
        f"One way of a ping-pong{_where(bench)}: the median of {bench.rounds} rounds, "
        "with their middle half as the spread.",
        "",
        LAYOUT.format("size", "settings", "latency us", "MB/s", "of limit", "spread"),
    ]
    for cells in zip(*(row.sizes for row in bench.results)):
        for row, cell in zip(bench.results, cells):
            size = size_text(cell.bytes) if row is first else ""
            lines.append(_line(size, row.name, cell, cell.share_of_limit))
    lines += [
        "",
        f"{bench.many_messages} messages at once in each direction, and the share of a core that "
        "a waiting receive takes.",
        "",
        LAYOUT.format("size", "settings", "us each", "MB/s", "idle CPU", "spread"),
    ]
    for row in bench.results:
        if row.many:
            size = size_text(row.many.bytes) if row is first else ""
            lines.append(_line(size, row.name, row.many, row.waiting_cpu))
    lines.append("")
    for row in bench.results:
        if row.name != LIMIT:
            used = ", ".join(row.transports or ["an unknown transport"])
            lines.append(
                f"{row.name:{NAME_WIDTH}}over {used}  {_settings_text(row.settings)}".rstrip()
            )
    if not (bench.recommended and bench.recommended_for_many):
        return "\n".join([*lines, "", "No advice: too few rounds."])
    ping_pong = _advice("one message at a time", bench.recommended)
    for_many = bench.recommended_for_many
    many = _advice("many messages at once", for_many, _cpu_saved(bench, for_many))
    return "\n".join([*lines, "", *ping_pong, "", *many, "", FOR_DASK])


def _new_figure() -> Any:
    """A bare Figure needs no display."""
    return importlib.import_module("matplotlib.figure").Figure((11, 4.5), constrained_layout=True)


def plot_formats() -> List[str]:
    """Raises ImportError without matplotlib."""
    return list(_new_figure().canvas.get_supported_filetypes())


def _draw(axes: Any, row: Row, value: Callable[[int, float], float]) -> None:
    middle, low, high = (
        [value(cell.bytes, pick(cell.samples)) for cell in row.sizes]
        for pick in (statistics.median, min, max)
    )
    style = {"color": "black", "linestyle": "--"} if row.name == LIMIT else {"marker": "o"}
    sizes = [cell.bytes for cell in row.sizes]
    (line,) = axes.plot(sizes, middle, label=row.name, **style)
    axes.fill_between(sizes, low, high, color=line.get_color(), alpha=0.12, linewidth=0)


def plot(node: NodeFacts, bench: Bench, path: Path) -> None:
    assert node.loaded
    figure = _new_figure()
    latency, bandwidth = figure.subplots(1, 2)
    for row in bench.results:
        _draw(latency, row, lambda _, seconds: seconds * 1e6)
        _draw(bandwidth, row, lambda size, seconds: size / seconds / 1e6)
    latency.set(xscale="log", yscale="log", ylabel="one-way latency (µs)")
    bandwidth.set(xscale="log", ylabel="bandwidth (MB/s)")
    sizes = [cell.bytes for cell in bench.results[0].sizes]
    for axes in (latency, bandwidth):
        axes.set(xticks=sizes, xticklabels=list(map(size_text, sizes)), xlabel="message")
        axes.minorticks_off()
    bandwidth.legend()
    figure.suptitle(
        f"{node.module} {node.loaded.version} on UCX {node.loaded.ucx_version}"
        f"{_where(bench)}: median and range of {bench.rounds} rounds"
    )
    figure.savefig(path)
