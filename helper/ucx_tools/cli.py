"""The ucx-paths command."""

import argparse
import json
import os
import shlex
import sys
from typing import Dict, List, Optional, Sequence

import ucx_paths
from ucx_paths import Environ, Hint, Installation

from . import __version__, flags, run, spack_external

SHOWN = ("prefix", "version", "include_dir", "lib_dir", "found_via", "features")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="ucx-paths", description="Find UCX, hwloc and CUDA, and bind a build to them."
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="action", required=True)

    def command(name: str, summary: str, any_component: bool) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(component="ucx")
        if any_component:
            names = list(ucx_paths.COMPONENTS)
            sub.add_argument("component", nargs="?", default="ucx", type=str.lower, choices=names)
        sub.add_argument("--prefix", help="use the installation there, and do not search")
        return sub

    show = command("show", "describe the installation that was found", True)
    show.add_argument("--json", action="store_true", help="print JSON")
    show.add_argument("--explain", action="store_true", help="list every candidate and its fate")
    flag = command("flags", "print the flags that bind a build to it, quoted for a shell", True)
    flag.add_argument("--cflags", action="store_true", help="the compiler's flags")
    flag.add_argument("--libs", action="store_true", help="the linker's flags")
    build = command("run", "run a build, such as `pip install .`, bound to UCX", False)
    build.add_argument(
        "--redirect-version-header",
        action="store_true",
        help="for a setup.py that opens ucp_version.h itself (implied if ./setup.py does)",
    )
    build.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    command("spack-external", "print UCX's entry for Spack's packages.yaml", False)
    return top


def candidates(name: str, prefix: Optional[str], environ: Environ) -> List[Dict[str, str]]:
    rows = []
    decided_by = ""
    for source, inspect, decisive in flags.hints(name, prefix, environ):
        try:
            found = inspect(source)
        except ucx_paths.Error as error:
            verdict, detail = "refused" if decisive and not decided_by else "none", error.reason
        else:
            verdict, detail = "lost" if decided_by else "won", f"{found.version} in {found.prefix}"
            detail += f"; {decided_by} comes first" if decided_by else ""
        if verdict in ("won", "refused"):
            decided_by = source
        rows.append({"source": source, "verdict": verdict, "detail": detail})
    return rows


def find(options: argparse.Namespace, environ: Environ) -> Installation:
    """Says so if the search had to pass over a place that it could not look into."""
    unseen: List[str] = []

    def noting(hint: Hint) -> Hint:
        def inspect(source: str) -> Installation:
            try:
                return hint.inspect(source)
            except ucx_paths.Error as error:
                if error.reason.startswith(("cannot look", "cannot read")):
                    unseen.append(f"{source}: {error.reason}")
                raise

        return hint._replace(inspect=inspect)

    hints = flags.hints(options.component, options.prefix, environ)
    found = ucx_paths.choose(options.component, map(noting, hints))
    for place in unseen:
        print(f"ucx-paths: warning: {place}", file=sys.stderr)
    return found


def describe(found: Installation) -> str:
    values = {**found._asdict(), "features": ", ".join(found.features) or "none"}
    rows = [f"  {key:13}{values[key]}" for key in SHOWN if key != "version"]
    return "\n".join([f"{ucx_paths.COMPONENTS[found.name].title} {found.version}", *rows])


def show(options: argparse.Namespace, environ: Environ) -> None:
    """The candidates are printed even if the search fails: they matter most then."""
    document: Dict[str, object] = {}
    if options.explain:
        document["candidates"] = rows = candidates(options.component, options.prefix, environ)
        if not options.json:
            print("\n".join("{verdict:9}{source}: {detail}".format(**row) for row in rows) + "\n")
    try:
        found = find(options, environ)
        document = {**{key: getattr(found, key) for key in SHOWN}, **document}
    finally:
        if options.json and document:
            print(json.dumps(document, indent=2))
    if not options.json:
        print(describe(found))


def act(options: argparse.Namespace, environ: Environ) -> int:
    if options.action == "show":
        show(options, environ)
        return 0
    found = find(options, environ)
    if options.action == "run":
        print(
            f"ucx-paths: building against UCX {found.version} in {found.prefix}", file=sys.stderr
        )
        return run.run(found, options.command, options.redirect_version_header, environ)
    if options.action == "spack-external":
        print(spack_external.packages_yaml(found))
        return 0
    words = []
    if options.cflags or not options.libs:
        words += ["-I" + directory for directory in flags.lasting_include_dirs(found, environ)]
    if options.libs or not options.cflags:
        words += flags.link_flags([found])
    print(shlex.join(words))
    return 0


def main(argv: Optional[Sequence[str]] = None) -> int:
    if sys.stdout is None:
        sys.exit("ucx-paths: standard output is closed. Send it to /dev/null instead.")
    # A path may hold any bytes.
    sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    top = parser()
    options = top.parse_args(argv)
    if options.action == "run":
        if options.command[:1] == ["--"]:
            del options.command[0]
        if not options.command:
            top.error("run needs a command, as in: ucx-paths run -- pip install .")
    try:
        status = act(options, os.environ)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os._exit(1)  # The reader, such as head, has had enough.
    except (ucx_paths.Error, OSError) as error:
        print(f"ucx-paths: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("ucx-paths: interrupted", file=sys.stderr)
    except Exception as error:
        print(f"ucx-paths: please report this fault: {error!r}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        os._exit(1)  # Or Python would try again at its exit, and complain.
    return 1
