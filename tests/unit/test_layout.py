"""The check's imports go one way."""

import ast

import pytest
from support.commands import HELPER

ROOT = HELPER / "ucx_check"
# Each may import only those before it.
LAYERS = "__init__ bindings choice facts checks report system worker node link cluster".split()
LAYERS += "dask bench options cli __main__".split()
# With these, a check could do I/O or look at the clock.
IMPURE = {"contextlib", "ctypes", "pathlib", "socket", "subprocess", "sys", "time"}


def imports(path):
    """As lists of names. Ours start with `ucx_check`."""
    package = ["ucx_check", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def files_of(layer):
    return [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]


def test_every_file_has_a_layer():
    assert {path for layer in LAYERS for path in files_of(layer)} == set(ROOT.rglob("*.py"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_earlier_ones(layer):
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"}
    for path in files_of(layer):
        ours = {names[1] for names in imports(path) if names[0] == "ucx_check"}
        assert ours <= allowed, path


def test_only_the_command_sees_the_report_and_only_checks_make_findings():
    for path in ROOT.rglob("*.py"):
        if path.name != "cli.py":
            assert ["ucx_check", "report"] not in [names[:2] for names in imports(path)], path
            assert path.parent.name == "checks" or "Finding(" not in path.read_text(), path


@pytest.mark.parametrize("layer", ["facts", "checks", "report"])
def test_facts_and_checks_do_no_io(layer):
    for path in files_of(layer):
        assert not IMPURE & {names[0] for names in imports(path)}, path
