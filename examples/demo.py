"""`make demo`: builds examples/hello in the given directory, through the helper, and runs it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ucx_paths

WHEEL = "libucx-cu12==1.20.1"


def main(directory: Path) -> None:
    try:
        ucx_paths.find_ucx()
    except ucx_paths.NotFoundError:
        print(f"This machine has no UCX to build against: installing {WHEEL}", flush=True)
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", WHEEL], check=True)
    shutil.copytree(Path(__file__).with_name("hello"), directory, dirs_exist_ok=True)
    build = ["setup.py", "--quiet", "build_ext", "--inplace"]
    environ = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.abspath(ucx_paths.__file__))}
    for arguments in (build, ["exchange.py"]):
        subprocess.run([sys.executable, *arguments], cwd=directory, env=environ, check=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (ucx_paths.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"make demo: {error}")
