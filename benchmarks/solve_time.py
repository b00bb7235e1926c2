"""Times `spack spec py-ucx-py` with this repository and with the builtin recipe, side by side."""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Dict, List

REPOSITORY = Path(__file__).resolve().parent.parent / "repos"


def cpu_seconds(command: List[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spack", default="spack", help="a Spack that lacks this repository")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    version = subprocess.check_output([options.spack, "--version"], text=True).split()[0]

    with tempfile.TemporaryDirectory() as scratch:
        commands = {}
        for name in ("builtin", "ucxpy"):
            concretizer: Dict[str, object] = {"reuse": False}
            if not version.startswith(("0.", "1.0.")):
                concretizer["concretization_cache"] = {"enable": False}
            manifest = Path(scratch, name, "spack.yaml")
            manifest.parent.mkdir()
            manifest.write_text(json.dumps({"spack": {"concretizer": concretizer}}))
            spack = [options.spack, "--env-dir", str(manifest.parent)]
            if name == "ucxpy":
                cpu_seconds([*spack, "repo", "add", str(REPOSITORY)])
            commands[name] = [*spack, "spec", f"{name}.py-ucx-py"]
            cpu_seconds(commands[name])  # Fills Spack's indexes.
        rounds = [{n: cpu_seconds(c) for n, c in commands.items()} for _ in range(options.rounds)]

    for name in commands:
        print(f"{name:8}{statistics.median(times[name] for times in rounds):5.1f} s of CPU")
    ratios = [times["ucxpy"] / times["builtin"] for times in rounds]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"ratio   {statistics.median(ratios):5.2f} ({spread}) on Spack {version}")


if __name__ == "__main__":
    main()
