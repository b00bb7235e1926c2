"""`make install`: installs a binding under .build/, writes its module and checks it.

Spack's configuration is read, for the site's externals, compilers and mirrors, and never written.
Like Spack, this runs on Python 3.6.
"""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Dict, List, Mapping, Optional

from find_spack import WrongRoot, find_spack

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = CHECKOUT / ".build"
ENVIRONMENT = BUILD / "install/environment"
MODULES = BUILD / "install/modules"

# Each package, with its module.
BINDINGS = {"py-ucx-py": "ucp", "py-ucxx": "ucxx"}
# UCXX's numbers go on from UCX-Py's, which end here.
LAST_UCX_PY = [0, 45]
OLDEST_GLIBC_FOR_UCXX = {"x86_64": [2, 27], "aarch64": [2, 26]}
NAMED = re.compile(r"(?:\w+\.)?(py-ucx-py|py-ucxx)(?![\w-])")
SPACK_URL = "https://github.com/spack/spack.git"
SPACK_TAG = "v1.1.1"
REACH_TIMEOUT = 10


class Failure(Exception):
    pass


def numbers(version: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def specs_meant(text: str) -> List[str]:
    """The better first. People leave out the name (`@0.40.0 ~rdma`), and the @ too (`0.40.0`)."""
    text = " ".join(text.split())
    text = re.sub(r"(?i)^(py-)?ucxx(?![\w-])", "py-ucxx", text)
    text = re.sub(r"(?i)^(py-)?ucx[-_]?py(?![\w.-])", "py-ucx-py", text)
    if NAMED.match(text):
        return [text]
    text = re.sub(r"^v?(?=\d)", "@", text)
    if text and not re.match(r"[@+~^%]|\w+:?=", text):
        raise Failure(
            f"SPEC={text!r} is not a spec of {' or '.join(BINDINGS)}. "
            "Try SPEC='py-ucxx +dask', or SPEC='py-ucx-py@0.44.0 ^ucx@1.19'."
        )
    own = re.split(r"[%^]", text)[0]
    release = numbers(own.partition("@")[2].split("+")[0]) if "@" in own else []
    if release:
        packages = ["py-ucx-py" if release <= LAST_UCX_PY else "py-ucxx"]
    elif "thread_multiple" in own:
        packages = ["py-ucx-py"]
    else:
        packages = ["py-ucxx"] if "cuda_major" in own else ["py-ucxx", "py-ucx-py"]
    return [f"{package} {text}".strip() for package in packages]


def cloned_spack() -> str:
    clone = BUILD / f"spack-{SPACK_TAG}"
    if not clone.exists():
        print(f"==> No Spack on PATH or in SPACK_ROOT: cloning {SPACK_TAG}", flush=True)
        # Renamed when whole, so that an interrupted clone is not taken for a Spack.
        partial = BUILD / "spack-partial"
        shutil.rmtree(str(partial), ignore_errors=True)
        probe = ["git", "ls-remote", "--exit-code", SPACK_URL, SPACK_TAG]
        fetch = ["git", "clone", "--quiet", "--depth=1", "--branch", SPACK_TAG, SPACK_URL]
        try:
            subprocess.run(probe, check=True, timeout=REACH_TIMEOUT, stdout=subprocess.DEVNULL)
            subprocess.run([*fetch, str(partial)], check=True)
        except (OSError, subprocess.SubprocessError) as error:
            raise Failure(
                f"Cannot download Spack {SPACK_TAG} from {SPACK_URL} ({error}).\n"
                "Set https_proxy, or bring a Spack here and put it on PATH or in SPACK_ROOT."
            ) from None
        partial.rename(clone)
    return str(clone / "bin/spack")


def write_environment(spec: str) -> None:
    ENVIRONMENT.mkdir(parents=True, exist_ok=True)
    # The second colon keeps the user's module settings and directories out of this install.
    modules = (CHECKOUT / "deploy/modules.yaml").read_text().replace("default:", "default::", 1)
    (ENVIRONMENT / "modules.yaml").write_text(modules)
    manifest = {
        "specs": [spec],
        "view": False,
        "include": ["modules.yaml", str(CHECKOUT / "deploy/reuse.yaml")],
        "modules": {"default": {"roots": {"tcl": str(MODULES)}}},
        "concretizer": {"unify": True},
        # Upstream packages have no module here.
        "upstreams:": {},
        "config": {
            "install_tree": {"root": str(BUILD / "install/store")},
            "build_stage:": [str(BUILD / "install/stage")],
            "source_cache": str(BUILD / "install/sources"),
        },
    }
    # JSON is YAML, and keeps any spec or path as text.
    text = json.dumps({"spack": manifest}, indent=2, ensure_ascii=False)
    # In an ASCII locale, a path's other bytes are surrogates here.
    (ENVIRONMENT / "spack.yaml").write_bytes(text.encode("utf-8", "surrogateescape") + b"\n")


class Spack:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ: Dict[str, str] = dict(environ)
        self.environ.pop("SPACK_ENV", None)
        command = find_spack(environ)
        if command is None:
            command = cloned_spack()
            self.environ.setdefault("SPACK_USER_CACHE_PATH", str(BUILD / "spack-cache"))
        self.command: List[str] = [command, "--env-dir", str(ENVIRONMENT)]

    def run(self, *arguments: str, remedy: str = "", capture: bool = False) -> str:
        result = subprocess.run(
            [*self.command, *arguments],
            env=self.environ,
            stdout=subprocess.PIPE if capture else None,
        )
        if result.returncode:
            raise Failure(f"`spack {' '.join(arguments)}` failed, as shown above. {remedy}")
        return os.fsdecode(result.stdout or b"").strip()

    def error_of(self, *arguments: str) -> Optional[str]:
        """None if it succeeds. Its warnings are then shown."""
        command = [*self.command, *arguments]
        result = subprocess.run(command, env=self.environ, stderr=subprocess.PIPE)
        if result.returncode:
            return os.fsdecode(result.stderr)
        sys.stderr.buffer.write(result.stderr)
        return None


def wheels_suit_this_host() -> bool:
    oldest = OLDEST_GLIBC_FOR_UCXX.get(platform.machine())
    name, version = platform.libc_ver()
    return oldest is not None and name == "glibc" and numbers(version) >= oldest


def solve(specs: List[str], spack: Spack) -> str:
    """The first that Spack can have. The environment is left solved for it."""
    reach = (
        "If a download is out of reach, set https_proxy; docs/install.md says what to bring "
        "to a host with no network."
    )
    errors: List[str] = []
    for spec in specs if wheels_suit_this_host() else specs[-1:]:
        write_environment(spec)
        spack.run("repo", "add", str(CHECKOUT / "repos"), remedy=reach)
        if len(specs) > 1 and spec == specs[-1]:
            print("==> UCXX cannot be had with this Spack, host and spec. Trying UCX-Py.")
        error = spack.error_of("concretize", "--force")
        if error is None:
            if errors:
                print(
                    f"==> Installing UCX-Py. `make install SPEC={shlex.quote(specs[0])}` says why."
                )
            return spec
        errors.append(error)
    raise Failure(
        f"Spack refused the spec.\n{''.join(errors)}\nChange SPEC, or do as it says. {reach}"
    )


def install(specs: List[str], spack: Spack) -> None:
    spec = solve(specs, spack)
    # Every source is fetched before the first build, so that a missing one shows at once.
    unreachable = (
        "The download named there is out of reach. Set https_proxy, or copy the file into a "
        "mirror and name that with `spack mirror add` (see docs/install.md)."
    )
    spack.run("fetch", remedy=unreachable)
    spack.run("install", "--fail-fast")
    spack.run("module", "tcl", "refresh", "--yes-to-all")

    # Always, since a package from a build cache has not proved itself on this host.
    package = NAMED.findall(spec)[0]
    loaded = spack.run("load", "--sh", package, capture=True)
    variants = spack.run("find", "--format", "{variants}", package, capture=True)
    check = ["dask"] if "+dask" in variants else []
    check += ["--local", "--binding", BINDINGS[package]]
    script = ["sh", "-c", loaded + '\nexec ucx-py-check "$@"', "sh"]
    if subprocess.run([*script, *check], env=spack.environ).returncode:
        raise Failure(f"{package} is installed, but fails its check on this host.")

    module = spack.run("module", "tcl", "find", package, capture=True)
    load = " ".join(map(shlex.quote, [*spack.command, "load", "--sh", package]))
    print(f'\nWithout modules:\n  eval "$({load})"')
    print(f"With modules:\n  module use {shlex.quote(str(MODULES))}\n  module load {module}")


def main() -> None:
    encoding = sys.getfilesystemencoding()
    sys.stdout = open(1, "w", 1, encoding, "surrogateescape", closefd=False)
    try:
        if re.search(r"[\s,:$]", str(CHECKOUT)):
            raise Failure(
                f"Spack cannot build under {str(CHECKOUT)!r}. Move the checkout to a path with no "
                "space, comma, colon or dollar sign."
            )
        install(specs_meant(os.environ.get("SPEC", "")), Spack(os.environ))
    except (Failure, WrongRoot, OSError) as failure:
        sys.exit(f"make install: {failure}")
    except KeyboardInterrupt:
        sys.exit("make install: interrupted. Run it again to go on.")


if __name__ == "__main__":
    main()
