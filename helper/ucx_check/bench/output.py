"""The benchmark's results as a table and as a plot."""

import importlib
import shlex
import statistics
import textwrap
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

from ..report import Report
from .results import Advice, Bench, Row
from .samplers import SIZES
from .tunings import LIMIT


def size_text(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def _settings_text(settings: Dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in settings.items())


def _advice(advice: Optional[Advice]) -> List[str]:
    if advice is None:
        return ["No advice: too few rounds."]
    if not advice.settings:
        return ["Use no tuning on this node: none gains more than the noise."]
    gains = ", ".join(f"{g.speedup:.1f}x at {size_text(g.bytes)}" for g in advice.gains)
    remarks = [f"Gain: {gains}.", *(f"Price: {price}" for price in advice.prices)]
    lines = [f"Use on this node: {_settings_text(advice.settings)}"]
    return lines + [
        textwrap.fill(r, 96, initial_indent="  ", subsequent_indent="    ") for r in remarks
    ]


def table(bench: Bench) -> str:
    layout = "{:>7}  {:14}{:>12}{:>12}{:>10}{:>8}"
    lines = [
        f"One way of a ping-pong on {bench.machine}: the median of {bench.rounds} rounds, "
        "with their middle half as the spread.",
        "",
        layout.format("size", "settings", "latency us", "MB/s", "of limit", "spread"),
    ]
    for index, size in enumerate(SIZES):
        for row in bench.results:
            cell = row.sizes[index]
            share, spread = cell.share_of_limit, cell.spread
            lines.append(
                layout.format(
                    size_text(size) if row is bench.results[0] else "",
                    row.name,
                    f"{cell.seconds * 1e6:.2f}",
                    f"{cell.bytes_per_second / 1e6:.1f}",
                    "-" if share is None else f"{share:.1%}",
                    "-" if spread is None else f"{spread:.0%}",
                )
            )
    lines.append("")
    for row in bench.results:
        if row.name != LIMIT:
            used = ", ".join(row.transports or ["an unknown transport"])
            lines.append(f"{row.name:14}over {used}  {_settings_text(row.settings)}".rstrip())
    return "\n".join([*lines, "", *_advice(bench.recommended)])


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
    (line,) = axes.plot(SIZES, middle, label=row.name, **style)
    axes.fill_between(SIZES, low, high, color=line.get_color(), alpha=0.12, linewidth=0)


def plot(report: Report, bench: Bench, path: Path) -> None:
    figure = _new_figure()
    latency, bandwidth = figure.subplots(1, 2)
    for row in bench.results:
        _draw(latency, row, lambda _, seconds: seconds * 1e6)
        _draw(bandwidth, row, lambda size, seconds: size / seconds / 1e6)
    latency.set(xscale="log", yscale="log", ylabel="one-way latency (µs)")
    bandwidth.set(xscale="log", ylabel="bandwidth (MB/s)")
    for axes in (latency, bandwidth):
        axes.set(xticks=SIZES, xticklabels=[size_text(size) for size in SIZES], xlabel="message")
        axes.minorticks_off()
    bandwidth.legend()
    figure.suptitle(
        f"{report.binding} {report.binding_version} on UCX {report.ucx_version}, "
        f"{bench.machine}: median and range of {bench.rounds} rounds"
    )
    figure.savefig(path)
