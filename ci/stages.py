"""Runs the stages of the matrix. Each cell has its own Spack environment, and so fails alone."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from typing import Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, TypedDict

from results import FAILED, PASSED, SKIPPED, Result

CHECKOUT = Path(__file__).resolve().parent.parent
IN_SPACK = str(CHECKOUT / "ci/in_spack.py")
MODULE_SYSTEMS = ("/usr/share/lmod/lmod", "/usr/share/modules", "/usr/share/Modules")
LOG_LINES_KEPT = 30

Facts = Dict[str, str]


class StageFailure(Exception):
    pass


class StageSkipped(Exception):
    pass


class Settings(TypedDict, total=False):
    """A cell adds to these sections of the matrix's spack.yaml, and inherits the others."""

    include: List[object]
    concretizer: Dict[str, object]
    config: Dict[str, object]


class Site(NamedTuple):
    """The cells of a run share this Spack and these settings."""

    spack: str
    # As `spack --version` prints it.
    version: str
    work_dir: Path
    settings: Settings
    push: bool
    environ: Mapping[str, str]

    @property
    def is_spack_0(self) -> bool:
        return self.version.startswith("0.")


def cache_mirror(url: str, environ: Mapping[str, str]) -> Dict[str, object]:
    mirror: Dict[str, object] = {"url": url, "signed": False, "source": False}
    if environ.get("CACHE_TOKEN"):
        # By name, so that the secret is written nowhere.
        mirror["access_pair"] = {"id_variable": "CACHE_USER", "secret_variable": "CACHE_TOKEN"}
    return mirror


class Cell:
    """A cell is one spec of the matrix, or with no spec the repository as a whole."""

    def __init__(self, site: Site, spec: str = "", package: str = "", lacking: str = "") -> None:
        """`lacking` names what this Spack would need to solve the spec, if anything."""
        self.site, self.spec, self.package, self._lacking = site, spec, package, lacking
        name = re.sub(r"[^\w.]+", "-", spec.partition("@")[2] or "repository")[:12]
        digest = hashlib.sha256(spec.encode()).hexdigest()[:8]
        self.directory = site.work_dir / "cells" / f"{name}-{digest}"
        self._log = self.directory / "prepare.log"
        self._write_environment()

    def _write_environment(self) -> None:
        settings, work_dir, repo = self.site.settings, self.site.work_dir, str(CHECKOUT / "repos")
        manifest = {
            **settings,
            "specs": [self.spec] if self.spec else [],
            "repos": [repo] if self.site.is_spack_0 else {"ucxpy": repo},
            "include": [*settings.get("include", []), str(CHECKOUT / "deploy/modules.yaml")],
            "concretizer": {**settings.get("concretizer", {}), "unify": True, "reuse": False},
            "upstreams:": {},
            "config": {
                **settings.get("config", {}),
                "install_tree": {"root": str(work_dir / "store")},
                "build_stage:": [str(work_dir / "stage")],
            },
            "modules": {"default": {"enable:": [], "roots": {"tcl": str(work_dir / "modules")}}},
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        # JSON is YAML, and keeps any spec or path as text.
        text = json.dumps({"spack": manifest}, indent=2, ensure_ascii=False)
        (self.directory / "spack.yaml").write_text(text + "\n", encoding="utf-8")

    def _run(self, command: Sequence[str], environ: Mapping[str, str], capture: bool) -> str:
        with open(self._log, "a", encoding="utf-8") as log:
            print("$", shlex.join(command), file=log, flush=True)
            finished = subprocess.run(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if capture else log,
                stderr=log,
                encoding="utf-8",
                errors="replace",
            )
            log.write(finished.stdout or "")
        if finished.returncode:
            lines = self._log.read_text(encoding="utf-8", errors="replace").splitlines()
            raise StageFailure("\n".join([f"See {self._log}", *lines[-LOG_LINES_KEPT:]]))
        return (finished.stdout or "").strip()

    def spack(self, *arguments: str, capture: bool = False) -> str:
        command = [self.site.spack, "--env-dir", str(self.directory), *arguments]
        return self._run(command, self.site.environ, capture)

    def audit(self) -> None:
        if self.site.is_spack_0:
            raise StageSkipped("Spack 0.23 has no nvidia-ml-py 12, which the audit would report")
        self.spack("audit", "packages", *sorted(os.listdir(CHECKOUT / "repos/packages")))
        self.spack("python", IN_SPACK, "python_cap")

    def checksums(self) -> None:
        self.spack("python", IN_SPACK, "checksums")

    def solve(self) -> Facts:
        if self._lacking:
            raise StageSkipped(f"This Spack has no {self._lacking}")
        self.spack("concretize", "--force")
        nodes = json.loads((self.directory / "spack.lock").read_text())["concrete_specs"]
        (root,) = (node for node in nodes.values() if node["name"] == self.package)
        used = (nodes[edge["hash"]] for edge in root["dependencies"])
        return {
            node["name"]: node["version"] for node in used if node["name"] in ("ucx", "python")
        }

    def install(self) -> None:
        install = ["install", "--show-log-on-error"]
        if self.site.push:
            # First, so that a root that fails does not cost the next run its dependencies.
            self.spack(*install, "--only=dependencies", "--include-build-deps")
            self.spack("buildcache", "push", "--only=dependencies", "--update-index", "cache")
        # Always built afresh, since a binary or an earlier install would skip the tests.
        afresh = [
            "--overwrite",
            "--yes-to-all",
            "--use-buildcache=package:never,dependencies:auto",
        ]
        self.spack(*install, "--test=root", *afresh)

    def verify(self) -> None:
        if self.site.is_spack_0:
            raise StageSkipped("Spack 0.23 has no `verify libraries`")
        self.spack("verify", "libraries", self.package)

    def check(self) -> Facts:
        homes = filter(None, [self.site.environ.get("MODULESHOME"), *MODULE_SYSTEMS])
        startup = next(filter(os.path.exists, (home + "/init/bash" for home in homes)), None)
        if not startup:
            raise StageFailure("No module system. Install Lmod, or set MODULESHOME.")
        self.spack("module", "tcl", "refresh", "--yes-to-all")
        module = self.spack("module", "tcl", "find", self.package, capture=True)
        script = 'source "$0" && module use "$1" && module load "$2" && ucx-py-check $3 --json'
        command = ["bash", "-c", script, startup, str(self.site.work_dir / "modules"), module]
        command.append("dask" if "+dask" in self.spec else "")
        # Nothing but UCX's own settings, so that the module alone must suffice.
        environ = {k: v for k, v in self.site.environ.items() if k.startswith("UCX_")}
        environ.update(PATH=os.defpath, HOME=str(self.directory))
        report = json.loads(self._run(command, environ, capture=True))
        return {"binding": report["binding_version"], "ucx": report["ucx_version"]}

    def run(self, stage: str) -> Result:
        self._log = self.directory / f"{stage}.log"
        self._log.write_text("")
        step: Callable[[], Optional[Facts]] = getattr(self, stage)
        started = time.monotonic()
        try:
            outcome, message, facts = PASSED, "", step() or {}
        except StageSkipped as skip:
            outcome, message, facts = SKIPPED, str(skip), {}
        except StageFailure as failure:
            outcome, message, facts = FAILED, str(failure), {}
        except (OSError, ValueError, KeyError) as error:
            # Output that is not as expected fails its own cell, and no other.
            outcome, message, facts = FAILED, f"See {self._log}\n{error!r}", {}
        return Result(self.spec, stage, outcome, message, time.monotonic() - started, facts)
