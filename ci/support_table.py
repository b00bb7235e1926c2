#!/usr/bin/env python3
"""Rewrites the tables of docs/versions.md from the JUnit files of ci/matrix.py."""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Dict, List, Sequence, Tuple

from results import FAILED, PASSED, Result, read_junit
from stages import CHECKOUT, package_of, release_of

PAGE = CHECKOUT / "docs/versions.md"
# The first heading of each binding's table.
TITLES = {"py-ucx-py": "UCX-Py", "py-ucxx": "UCXX"}
DEFAULT_VARIANTS = ("+rdma", "+thread_multiple", "~cuda", "~dask", "~shm")


def _column(cell: str) -> str:
    variants = re.findall(r"[+~]\w+", cell.partition("^")[0])
    unusual = "".join(variant for variant in variants if variant not in DEFAULT_VARIANTS)
    return f"`{unusual}`" if unusual else "Default"


def _mark(solve: Result, builds: Sequence[Result]) -> str:
    if solve.outcome != PASSED:
        return "does not solve" if solve.outcome == FAILED else "skipped"
    own = [result for result in builds if result.cell == solve.cell]
    if any(result.outcome == FAILED for result in own):
        return "**fails**"
    checks = [r.facts for r in own if (r.stage, r.outcome) == ("check", PASSED)]
    if not checks:
        return "solves"
    solves = [r.facts for r in own if r.stage == "solve"] or [solve.facts]
    remarks = ["stand-in"] if checks[-1]["binding"].endswith("+standin") else []
    if checks[-1]["ucx"] != solve.facts["ucx"]:
        remarks.append(f"UCX {checks[-1]['ucx']}")
    if _minor(solves[-1]["python"]) != _minor(solve.facts["python"]):
        remarks.append(f"Python {_minor(solves[-1]['python'])}")
    return f"**built** ({', '.join(remarks)})" if remarks else "**built**"


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def table(solved: Sequence[Result], builds: Sequence[Result]) -> str:
    rows: Dict[Tuple[str, ...], Dict[str, str]] = {}
    solves = [result for result in solved if result.stage == "solve"]
    for solve in solves:
        asked = dict(re.findall(r"\^(\w+)@(\S+)", solve.cell))
        ucx, python = (solve.facts.get(name) or asked.get(name, "") for name in ("ucx", "python"))
        release = ".".join(map(str, release_of(solve.cell)))
        row = rows.setdefault((release, ucx, _minor(python)), {})
        row[_column(solve.cell)] = _mark(solve, [*solved, *builds])
    columns = list(dict.fromkeys(_column(solve.cell) for solve in solves))
    lines = [
        [TITLES[package_of(solves[0].cell)], "UCX", "Python", *columns],
        ["---"] * (3 + len(columns)),
    ]
    for key in sorted(rows, key=lambda key: [release_of("@" + version) for version in key]):
        lines.append([*key, *(rows[key].get(column, "") for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cells_of_the_matrix() -> List[str]:
    command = [sys.executable, str(CHECKOUT / "ci/matrix.py"), "list"]
    listed = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if listed.returncode:
        sys.exit("Cannot list the cells, as shown above.")
    return listed.stdout.splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solves", type=Path, help="a run that solved every cell of a binding")
    parser.add_argument("builds", type=Path, nargs="*", help="further runs, which built some")
    options = parser.parse_args()
    try:
        solved = read_junit(options.solves)
        builds = [result for path in options.builds for result in read_junit(path)]
    except (OSError, SyntaxError) as error:
        sys.exit(f"Cannot read the results ({error}). Give junit.xml files of ci/matrix.py.")
    cells = {result.cell for result in solved if result.stage == "solve"}
    packages = set(map(package_of, cells)) or set(TITLES)
    # A partial or an outdated run would drop rows, or add some, without a word.
    if odd := cells ^ {cell for cell in cells_of_the_matrix() if package_of(cell) in packages}:
        sys.exit(
            f"{options.solves} and the matrix differ in {len(odd)} cells, such as `{min(odd)}`. "
            "Run `ci/matrix.py solve`, with no --shard, and with no --cell but a package's name."
        )
    text = PAGE.read_text(encoding="utf-8")
    for package in packages:
        old = re.search(rf"(?m)^\| {TITLES[package]} \| UCX \|.*\n(\|.*\n)*", text)
        if not old:
            sys.exit(f"{PAGE} has no table. Put `| {TITLES[package]} | UCX |` where it belongs.")
        own = [result for result in solved if package_of(result.cell) == package]
        text = text[: old.start()] + table(own, builds) + text[old.end() :]
    PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
