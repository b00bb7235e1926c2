"""Lays out the stand-in as a given release of UCX-Py."""

import re
import shutil
import tarfile
from pathlib import Path

from .commands import CHECKOUT, RELEASES

TEMPLATE = CHECKOUT / "tests/standin"
MARKED_LINE = re.compile(r"(.*?)  #@ (\d+)-(\d*)")


def _render(text, version):
    minor = int(version.split(".")[1])
    kept = []
    for line in text.replace("@VERSION@", version).splitlines():
        marked = MARKED_LINE.fullmatch(line)
        if not marked:
            kept.append(line)
        elif int(marked[2]) <= minor <= int(marked[3] or minor):
            kept.append(marked[1])
    return "".join(line + "\n" for line in kept)


def lay_out(version, tree):
    shutil.copytree(TEMPLATE, tree, ignore=shutil.ignore_patterns("__pycache__"))
    for template in list(tree.rglob("*.in")):
        if text := _render(template.read_text(), version):
            template.with_suffix("").write_text(text)
        template.unlink()
    minor = int(version.split(".")[1])
    for name in ("docs", "examples", "debug-tests") if minor <= 35 else ("docs", "examples"):
        (tree / name).mkdir()
        (tree / name / "conf.py").touch()
    return tree


def archive(version, directory, alter=None):
    """The stand-in as a release archive. `alter` may change the tree first."""
    tree = lay_out(version, Path(directory, "ucx-py-" + RELEASES[version]["tag"][1:]))
    if alter:
        alter(tree)
    path = Path(directory, tree.name + ".tar.gz")
    with tarfile.open(path, "w:gz") as tar:
        tar.add(tree, arcname=tree.name)
    return path
