#!/usr/bin/env python3
"""Runs stages of the support matrix, the same way on a laptop and in hosted CI."""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, List, Sequence, Tuple

import results
from find_spack import WrongRoot, find_spack
from results import FAILED, PASSED, SKIPPED, Result
from stages import CHECKOUT, IN_SPACK, Cell, Site, cache_mirror

REPOSITORY_STAGES = ("audit", "checksums")
# Each stage of a cell, with those that must pass before it.
CELL_STAGES = {
    "solve": (),
    "install": ("solve",),
    "verify": ("solve", "install"),
    "check": ("solve", "install"),
}
STAGES = (*REPOSITORY_STAGES, *CELL_STAGES)
DEFAULT_STAGES = [stage for stage in STAGES if stage != "checksums"]
# A solve takes a core and about 1 GB.
MOST_SOLVES_AT_ONCE = 8


def shard(text: str) -> Tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError("give a part and the number of parts, such as 2/6")
    return int(match[1]), int(match[2])


def selector(text: str) -> str:
    return re.sub(r"^\s*v?(?=\d)", "@", text)


def existing_file(text: str) -> Path:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return Path(text).absolute()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "stages",
        nargs="*",
        metavar="STAGE",
        help=f"list, or any of {', '.join(STAGES)} (default: all but checksums)",
    )
    add(
        "--cell",
        type=selector,
        action="append",
        default=[],
        metavar="SPEC",
        help="only the cells that satisfy this, or another --cell",
    )
    add("--all-releases", action="store_true", help="a cell for each release, with its defaults")
    add("--shard", type=shard, default=(1, 1), metavar="I/N", help="only every Nth release")
    add("--cache", metavar="URL", help="an unsigned build cache for the dependencies")
    add("--push", action="store_true", help="also fill that cache")
    add("--matrix", type=existing_file, default=CHECKOUT / "ci/spack.yaml", metavar="FILE")
    add("--work-dir", type=Path, default=CHECKOUT / ".build/matrix", metavar="DIR")
    options = parser.parse_intermixed_args()
    if options.stages != ["list"] and not set(options.stages) <= set(STAGES):
        parser.error(f"give list alone, or any of {', '.join(STAGES)}")
    if options.push and not options.cache:
        parser.error("--push needs --cache")
    options.work_dir = options.work_dir.resolve()
    if re.search(r"[\s,:$]", str(options.work_dir)):
        parser.error("Spack needs a --work-dir with no space, comma, colon or dollar sign")
    try:
        options.work_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot work in {options.work_dir} ({error.strerror}): change --work-dir")
    return options


def required_spack() -> str:
    try:
        command = find_spack(os.environ)
    except WrongRoot as error:
        sys.exit(str(error))
    if not command:
        sys.exit("There is no Spack on PATH or in SPACK_ROOT. Source its setup-env.sh.")
    return command


def read_matrix(options: argparse.Namespace) -> Tuple[Site, List[Dict[str, str]]]:
    """Returns the cells' site, and the arguments of each cell that was asked for."""
    spack = required_spack()
    version = subprocess.run([spack, "--version"], stdout=subprocess.PIPE, text=True).stdout
    environ = {name: value for name, value in os.environ.items() if name != "SPACK_ENV"}
    site = Site(spack, version.strip(), options.work_dir, {}, options.push, environ)
    environment = Cell(site).directory
    output = environment / "cells.json"
    script = [IN_SPACK, "cells", options.matrix, "releases" if options.all_releases else "matrix"]
    script += [output, *map(str, options.shard), *options.cell]
    command = [spack, "--env-dir", environment, "python", *script]
    if subprocess.run(command, env=environ).returncode:
        sys.exit(f"Cannot take cells from {options.matrix}, as shown above.")
    answer = json.loads(output.read_text())

    settings = answer["settings"]
    settings.pop("ci", None)
    settings["include"] = [
        str(options.matrix.parent / entry) if isinstance(entry, str) else entry
        for entry in settings.get("include", [])
    ]
    if options.cache:
        url = options.cache if "://" in options.cache else os.path.abspath(options.cache)
        # A registry takes names in lower case only, and GitHub's owners have capitals.
        url = url.lower() if url.startswith("oci") else url
        settings.setdefault("mirrors", {})["cache"] = cache_mirror(url, environ)
    return site._replace(settings=settings), answer["cells"]


def run(site: Site, cells: Sequence[Cell], stages: Sequence[str], done: List[Result]) -> None:
    def run_stage(cell: Cell, stage: str) -> None:
        passed = {r.stage for r in done if r.cell == cell.spec and r.outcome == PASSED}
        unmet = [earlier for earlier in CELL_STAGES.get(stage, ()) if earlier not in passed]
        if unmet:
            result = Result(cell.spec, stage, SKIPPED, f"{unmet[0]} did not pass", 0, {})
        else:
            result = cell.run(stage)
            headline = f"{result.outcome:8}{stage:10}{result.seconds:5.0f} s  {cell.spec}"
            print(f"{headline}\n{result.message}".rstrip().replace("\n", "\n    "), flush=True)
        done.append(result)

    for stage in stages:
        if stage in REPOSITORY_STAGES:
            run_stage(Cell(site), stage)
    if "solve" in stages:
        # The first alone, since it fills caches that the others read.
        for batch in (cells[:1], cells[1:]):
            with ThreadPoolExecutor(
                min(len(os.sched_getaffinity(0)), MOST_SOLVES_AT_ONCE)
            ) as pool:
                list(pool.map(lambda cell: run_stage(cell, "solve"), batch))
    for cell in cells:
        for stage in stages:
            if CELL_STAGES.get(stage):
                run_stage(cell, stage)


def proves_something(done: Sequence[Result], asked: Sequence[str]) -> bool:
    """Returns whether a stage that counts has passed. An audit does not stand in for cells."""
    decisive = [stage for stage in asked if stage in CELL_STAGES] or asked
    return any(result.outcome == PASSED and result.stage in decisive for result in done)


def main() -> None:
    options = parse()
    junit = options.work_dir / "junit.xml"
    if options.stages != ["list"]:
        # A run that stops early must not leave an earlier one's results.
        junit.unlink(missing_ok=True)
    site, cells = read_matrix(options)
    specs = [cell["spec"] for cell in cells]
    if not specs:
        sys.exit(f"There is no cell to run. Look at {options.matrix}, and at --shard.")
    if options.stages == ["list"]:
        print("\n".join(specs))
        return

    asked = options.stages or DEFAULT_STAGES
    needed = {earlier for stage in asked for earlier in CELL_STAGES.get(stage, ())}
    stages = [stage for stage in STAGES if stage in asked or stage in needed]
    done: List[Result] = []
    try:
        run(site, [Cell(site, **cell) for cell in cells], stages, done)
    except KeyboardInterrupt:
        done.append(Result("", "interrupted", FAILED, "Run it again to go on.", 0, {}))
    done.sort(key=lambda result: ["", *specs].index(result.cell))

    if all(result.outcome != FAILED for result in done) and not proves_something(done, asked):
        print("Everything that was asked for was skipped, which proves nothing.")
        done.append(Result("", "coverage", FAILED, "Everything was skipped.", 0, {}))
    results.write_junit(done, f"Spack {site.version}", junit)
    failures = sum(result.outcome == FAILED for result in done)
    print(
        f"\n{results.table(done, stages)}\n\n{failures} failed, on Spack {site.version}: {junit}"
    )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
