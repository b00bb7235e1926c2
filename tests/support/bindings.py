"""Bindings to check: UCXX, and the stand-in, built without Spack by the recipe's own steps."""

import json
import os
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import ucx_paths
from ucx_recipe import record, ship, source_edits

from . import downloads, standin
from .commands import ACTIVE_ENV, CHECKOUT, HELPER, after, isolated, run

IN_WORKER = "sys.argv[0].endswith('worker/__main__.py')"


class Installed:
    """A binding in `site_dir`, and the `command` that checks it."""

    def python(self, code, environ=(), **options):
        return isolated(sys.executable, "-c", code, env=self.env(environ), cwd="/", **options)

    def check(self, *arguments, environ=(), setup=None, **options):
        """`setup` is a script that prepares the node."""
        command = after(setup, self.command) if setup else [self.command]
        return isolated(*command, *arguments, env=self.env(environ), **options)

    def env(self, environ=()):
        return {**self.environ, **{name: str(value) for name, value in dict(environ).items()}}

    def at_startup(self, directory, code):
        """The environment in which every Python runs `code` first."""
        Path(directory, "sitecustomize.py").write_text(code)
        return {"PYTHONPATH": f"{directory}:{self.site_dir}"}

    def altered(self, directory, code):
        """The environment in which `code` runs in each worker, with the binding as `ucp`."""
        return self.at_startup(
            directory,
            "import os, socket, sys\n"
            f"if {IN_WORKER} and 'gpus' not in sys.argv:\n"
            f"    import {self.name} as ucp\n" + textwrap.indent(code, "    "),
        )

    def report(self, *arguments, **options):
        return json.loads(self.check("--json", *arguments, **options).stdout)


def findings(report, name):
    """Those of that name, a line each."""
    return "\n".join(line_of(**found) for found in report["findings"] if found["name"] == name)


def line_of(name, verdict, message, remedy):
    return f"{verdict}: {message} -> {remedy}" if remedy else f"{verdict}: {message}"


def pip_installed_check(directory):
    """Returns the command. Its directory's parent belongs on PYTHONPATH."""
    source = directory / "source"
    shutil.copytree(HELPER, source / "helper")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    downloads.pip("install", "--no-build-isolation", "--target", directory / "check", source)
    return directory / "check/bin/ucx-py-check"


class Ucxx(Installed):
    """The real UCXX, and the check as pip installs it."""

    name = "ucxx"

    def __init__(self, directory):
        self.site_dir = f"{downloads.ucxx_site()}:{directory}/check"
        self.command = pip_installed_check(directory)
        self.environ = {**ACTIVE_ENV, "PYTHONPATH": self.site_dir}


class Binding(Installed):
    name = "ucp"

    def __init__(
        self, directory, version, prefix, *, hwloc=None, without=None, extra_flags=(), shm=False
    ):
        """`without` names, by a word of its purpose, an edit to leave out."""
        self.ucx, self.shm = ucx_paths.find_ucx(prefix), shm
        self.installations = {"ucx": self.ucx}
        if hwloc:
            self.installations["hwloc"] = ucx_paths.find_hwloc(hwloc)
        self.tree = standin.lay_out(version, directory / "source")
        for edit in source_edits.edits_for(int(version.split(".")[1]), self.ucx.include_dir, shm):
            if not (without and without in edit.purpose):
                source_edits.apply(edit, self.tree)
        ucx_paths.link_headers(self.installations.values(), str(directory / "headers"))
        flags = ucx_paths.link_flags(list(self.installations.values()))
        self.build_environ = {
            **os.environ,
            "CFLAGS": "-O0",
            "CPPFLAGS": shlex.quote(f"-I{directory}/headers"),
            "LDSHARED": shlex.join(["cc", "-shared", *flags, *extra_flags]),
        }
        self.site_dir = directory / "site"
        self.command = directory / "check/bin/ucx-py-check"
        # As its module sets them.
        paths = dict.fromkeys(["PYTHONPATH", "PY_UCX_CHECK_PATH"], str(self.site_dir))
        self.environ = {**ACTIVE_ENV, **paths}

    def altered_check(self, directory, code):
        """As `altered`, for code that imports the check."""
        path = self.altered(directory, code)["PYTHONPATH"]
        return {"PYTHONPATH": f"{path}:{self.command.parents[1]}/site"}

    def build(self, status=0):
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
        options = ["--no-deps", "--no-cache-dir", "--target", self.site_dir]
        return run(*pip, *options, self.tree, env=self.build_environ, status=status)

    def install(self, notes=()):
        self.build()
        record.write(str(self.site_dir), "ucp", self.installations, notes, {"shm": self.shm})
        prefix = self.command.parent.parent
        ship.check(str(prefix / "bin"), str(prefix / "site"), sys.executable)
        return self
