"""Builds the stand-in without Spack, with the recipe's own edits, flags and check."""

import os
import shlex
import sys
from pathlib import Path

import ucx_paths
from ucx_recipe import ship_check, source_edits

from . import standin
from .commands import BARE_ENV, isolated, run


class Binding:
    def __init__(self, directory, version, prefix, *, hwloc=None, without=None, extra_flags=()):
        """`without` names, by a word of its purpose, an edit to leave out."""
        self.ucx = ucx_paths.find_ucx(prefix)
        self.installations = {"ucx": self.ucx}
        if hwloc:
            self.installations["hwloc"] = ucx_paths.find_hwloc(hwloc)
        self.tree = standin.lay_out(version, directory / "source")
        for edit in source_edits.edits_for(version, self.ucx.include_dir):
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
        self.command = directory / "bin/ucx-py-check"
        self.environ = {**BARE_ENV, "PYTHONPATH": str(self.site_dir)}

    def build(self, status=0):
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
        options = ["--no-deps", "--no-cache-dir", "--target", self.site_dir]
        return run(*pip, *options, self.tree, env=self.build_environ, status=status)

    def install(self, notes=()):
        self.build()
        ship_check.install(
            str(self.command.parent),
            str(self.site_dir),
            sys.executable,
            self.installations,
            list(notes),
        )
        return self

    def python(self, code, environ=(), **options):
        return isolated(sys.executable, "-c", code, env=self.env(environ), cwd="/", **options)

    def check(self, *arguments, environ=(), **options):
        return isolated(self.command, *arguments, env=self.env(environ), **options)

    def env(self, environ=()):
        return {**self.environ, **{name: str(value) for name, value in dict(environ).items()}}

    def at_startup(self, directory, code):
        """The environment in which every Python runs `code` first."""
        Path(directory, "sitecustomize.py").write_text(code)
        return {"PYTHONPATH": f"{directory}:{self.site_dir}"}
