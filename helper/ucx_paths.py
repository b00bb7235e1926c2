"""Where UCX and hwloc are, and the flags that bind a build to them.

Spack's interpreter loads this file by path, so it stands alone, on the standard library of
Python 3.6.
"""

import contextlib
import glob
import itertools
import mmap
import os
import re
import signal
import string
import struct
import subprocess
import sys
from functools import partial
from typing import (
    Callable,
    Dict,
    Iterable,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

__all__ = ["Error", "Installation", "NotFoundError", "RefusedError", "find_hwloc", "find_ucx"]

Environ = Mapping[str, str]

_TOOL_TIMEOUT = 10
# UCX's largest library, with debug data, has a hundredth of this.
_LARGEST_LIBRARY = 2**30
_MACHINE = os.uname().machine
_MULTIARCH = {"ppc64le": "powerpc64le"}.get(_MACHINE, _MACHINE) + "-linux-gnu"
_COMPILER_PATHS = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH")
SYSTEM_PREFIXES = ("/usr/local", "/usr")
# What people add to a prefix when they name one of its parts.
_INNER_PATH = re.compile(
    r"/(bin(/(ucx_info|hwloc-info|nvcc))?|(targets/\w+-linux/)?(include(/uc[ptsm])?"
    r"|lib(64|/\w+-linux-gnu)?(/(pkgconfig|cmake(/ucx)?|ucx|stubs))?))$"
)

# Features carry the names of Spack's ucx variants.
_PLUGIN_FEATURES = {
    "cma": "cma",
    "cuda": "cuda",
    "cuda_gdrcopy": "gdrcopy",
    "ib": "verbs",
    "knem": "knem",
    "rdmacm": "rdmacm",
    "rocm": "rocm",
    "xpmem": "xpmem",
}
_TRANSPORT_DEFINES = {
    "rc": ("HAVE_TL_RC",),
    "ud": ("HAVE_TL_UD",),
    "dc": ("HAVE_TL_DC",),
    # Up to 1.12 it has the second name.
    "mlx5_dv": ("HAVE_MLX5_DV", "HAVE_MLX5_HW"),
}


class Component(NamedTuple):
    title: str
    main_header: str
    header_roots: Tuple[str, ...]
    libraries: Tuple[str, ...]
    variables: Tuple[str, ...]
    program: str


_UCX_PARTS = ("ucp", "uct", "ucs", "ucm")
COMPONENTS = {
    "ucx": Component(
        "UCX",
        "ucp/api/ucp.h",
        _UCX_PARTS,
        _UCX_PARTS,
        ("UCX_HOME", "UCX_PATH", "UCX_DIR", "UCX_ROOT", "HPCX_UCX_DIR", "EBROOTUCX"),
        "ucx_info",
    ),
    "hwloc": Component(
        "hwloc",
        "hwloc.h",
        ("hwloc.h", "hwloc"),
        ("hwloc",),
        ("HWLOC_HOME", "HWLOC_PATH", "HWLOC_DIR", "HWLOC_ROOT", "EBROOTHWLOC"),
        "hwloc-info",
    ),
    "cuda": Component(
        "CUDA",
        "cuda_runtime_api.h",
        (),
        ("cudart",),
        ("CUDA_HOME", "CUDA_PATH", "EBROOTCUDA"),
        "nvcc",
    ),
}


class Installation(NamedTuple):
    """Headers and libraries that were seen on disk, and belong together."""

    name: str
    prefix: str
    version: str
    include_dir: str
    lib_dir: str
    found_via: str
    features: Tuple[str, ...]

    @property
    def libraries(self) -> Tuple[str, ...]:
        return COMPONENTS[self.name].libraries


class Error(Exception):
    """No build can be bound as asked.

    `reason` is the cause alone, and `tried` has a (source, outcome) for each place searched.
    """

    def __init__(self, reason: str, remedy: str = "", tried: Sequence[Tuple[str, str]] = ()):
        lines = [reason, *(f"  {source}: {outcome}" for source, outcome in tried), remedy]
        super().__init__("\n".join(lines).rstrip())
        self.reason, self.tried = reason, tuple(tried)


class NotFoundError(Error):
    """Nothing names an installation, and none lies in the usual places."""


class RefusedError(Error):
    """A setting or a loaded module names an installation that cannot be used."""


class Hint(NamedTuple):
    """A place to look. If it is `decisive`, the search never goes on to another."""

    source: str
    inspect: Callable[[str], Installation]
    decisive: bool = False


def find_ucx(prefix: Optional[str] = None, environ: Optional[Environ] = None) -> Installation:
    """The UCX at `prefix`, or else the one that `environ` (by default os.environ) leads to."""
    return choose("ucx", hints("ucx", prefix, os.environ if environ is None else environ))


def find_hwloc(prefix: Optional[str] = None, environ: Optional[Environ] = None) -> Installation:
    """Like find_ucx, for hwloc."""
    return choose("hwloc", hints("hwloc", prefix, os.environ if environ is None else environ))


def choose(name: str, candidates: Iterable[Hint]) -> Installation:
    component = COMPONENTS[name]
    naming = f"name a prefix with --prefix or {component.variables[0]}"
    tried: List[Tuple[str, str]] = []
    for source, inspect, decisive in candidates:
        try:
            return inspect(source)
        except Error as error:
            tried.append((source, error.reason))
            if decisive:
                remedy = f"Correct {source}, or {naming}."
                if source == "argument" or source.split()[0] in component.variables:
                    remedy = f"Correct it, or leave it out to let {component.title} be sought."
                refusal = RefusedError(f"{source}: {error.reason}", remedy)
                # The text names the one place that counts, and callers get the details apart.
                refusal.reason, refusal.tried = error.reason, tuple(tried)
                raise refusal from None
    remedy = f"Load the site's {component.title} module, or {naming}."
    raise NotFoundError(f"no {component.title} was found. Tried:", remedy, tried)


def hints(name: str, prefix: Optional[str], environ: Environ) -> Iterator[Hint]:
    """The search order."""
    inspect = partial(_inspect, name)
    yield from settings(name, prefix, environ, inspect)

    # Search paths often hold these with no module loaded, so they must not beat a module.
    pythons = [sys.prefix, sys.base_prefix, *entries(environ, "CONDA_PREFIX")]
    ambient = {os.path.realpath(path) for path in [*pythons, *SYSTEM_PREFIXES]}
    later: Dict[str, List[Hint]] = {"PATH": [], "other": []}

    def sort_out(source: str, prefixes: Iterable[str], absence: str) -> Iterator[Hint]:
        for path in prefixes:
            if os.path.realpath(path) not in ambient:
                yield Hint(source, partial(inspect, path), decisive=True)
                return
            later.get(source, later["other"]).append(Hint(source, partial(inspect, path)))
        yield no_hint(source, absence)

    def leads(variable: str, lead: Callable[[str], str], file: str) -> Iterator[Hint]:
        listed = entries(environ, variable)
        absence = f"no {file} of a module in {':'.join(listed)}" if listed else "not set"
        return sort_out(variable, filter(None, map(lead, listed)), absence)

    def barred(*variables: str) -> Iterator[Hint]:
        """A closed directory that is named for the component, ahead of any that would win."""
        for variable in variables:
            for path in entries(environ, variable):
                reason = _closed_prefix(path)
                if reason and re.search(f"{name}|hpcx", path, re.IGNORECASE):
                    yield no_hint(variable, reason)._replace(decisive=True)
                home = prefix_of(path)
                if os.path.realpath(home) not in ambient and _has_trace(name, home):
                    break

    yield from barred(*_COMPILER_PATHS)
    source, found = _compiler_paths(name, environ, ambient)
    if len(found) == 2 and not os.path.samefile(*map(prefix_of, found)):
        mixture = "the headers in {} and the libraries in {} are of different installations"
        yield no_hint(source, mixture.format(*found))._replace(decisive=True)
    yield from sort_out(source, map(prefix_of, found[:1]), "no module's headers or libraries")
    yield from barred("PKG_CONFIG_PATH")
    yield from leads("PKG_CONFIG_PATH", partial(_pkg_config_prefix, name), name + ".pc")
    yield from barred("CMAKE_PREFIX_PATH")
    yield from leads("CMAKE_PREFIX_PATH", partial(_cmake_prefix, name), COMPONENTS[name].title)

    program = COMPONENTS[name].program
    homes, wrapper = _programs_on_path(name, environ)
    yield from barred("PATH")
    yield from sort_out("PATH", homes, f"no {program} of a module")
    if wrapper:
        yield Hint("ucx_info -c", partial(_behind_wrapper, wrapper, environ), decisive=True)

    # Any closed directory may be the module's. But PATH often keeps another user's, after su.
    for variable in (*_COMPILER_PATHS, "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "PATH"):
        for reason in filter(None, map(_closed_prefix, entries(environ, variable))):
            yield no_hint(variable, reason)._replace(decisive=variable != "PATH")
    yield from later["other"]
    for path in dict.fromkeys(pythons):
        if os.path.realpath(path) not in SYSTEM_PREFIXES:
            yield Hint("Python's prefix", partial(inspect, path))
    # The system's comes ahead of the wheel, which has no InfiniBand, if it is on PATH.
    yield from later["PATH"]
    if name == "ucx":
        wheels = [os.path.abspath(os.path.join(path, "libucx")) for path in sys.path]
        wheel = next((w for w in wheels if os.path.isfile(w + "/__init__.py")), None)
        source = "libucx wheel"
        yield Hint(source, partial(inspect, wheel)) if wheel else no_hint(source, "not installed")
    for path in SYSTEM_PREFIXES:
        yield Hint("system", partial(inspect, path))


def _closed(*paths: str) -> Optional[str]:
    """Why one cannot look at or into one of them. os.path would say that it is not there."""
    for path in paths:
        try:
            os.stat(os.path.join(path, ".") if os.path.isdir(path) else path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            return f"cannot look into {path}: {error.strerror}"
    return None


def _closed_prefix(path: str) -> Optional[str]:
    # A module's bin may be open, and the rest of its prefix not.
    prefix = prefix_of(path)
    return _closed(path, *(os.path.join(prefix, part) for part in ("include", "lib", "lib64")))


def no_hint(source: str, reason: str) -> Hint:
    def fail(_: str) -> Installation:
        raise Error(reason)

    return Hint(source, fail)


def settings(
    name: str, prefix: Optional[str], environ: Environ, inspect: Callable[[str, str], Installation]
) -> Iterator[Hint]:
    """The argument, then the variables, all of which must name the same installation."""

    def agreed(named: List[Tuple[str, str]], _: str) -> Installation:
        found = []
        for source, path in named:
            try:
                found.append(inspect(prefix_of(path), source))
            except Error as error:
                reason = f"{source}: {error.reason}" if len(named) > 1 else error.reason
                raise Error(reason) from None
        if len({_real_lib_dir(installation) for installation in found}) != 1:
            places = " but ".join(f"{source} names {path}" for source, path in named)
            raise Error(f"the settings disagree: {places}" if named else "the prefix is empty")
        return found[0]

    if prefix is not None:
        named = [("argument", path) for path in _paths(os.fspath(prefix), environ)]
        yield Hint("argument", partial(agreed, named), decisive=True)
    variables = COMPONENTS[name].variables
    named = [(variable, path) for variable in variables for path in entries(environ, variable)]
    if named:
        yield Hint(" and ".join(dict(named)), partial(agreed, named), decisive=True)
    else:
        yield no_hint(", ".join(variables), "not set")


def entries(environ: Environ, variable: str) -> List[str]:
    return _paths(environ.get(variable, ""), environ)


def _paths(value: str, environ: Environ) -> List[str]:
    """The absolute paths in a value, which may be a list, padded, quoted or unexpanded."""

    def clean(text: str) -> str:
        if os.path.exists(text):
            return text
        text = re.sub(r"^~(?=/|$)", "${HOME}", text.strip().strip("'\"").strip())
        return os.path.expanduser(string.Template(text).safe_substitute(environ))

    parts = [value] if os.path.exists(value) else value.split(":")
    paths = filter(None, map(clean, parts))
    # After a symbolic link, .. does not undo the name before it.
    return [os.path.realpath(p) if ".." in p.split("/") else os.path.abspath(p) for p in paths]


def prefix_of(path: str) -> str:
    """The prefix of which `path` is a part, such as its lib64 or its CMake directory."""
    # A vendor's /usr/lib/ucx is a prefix itself, and must not stand for /usr once it is gone.
    if os.path.isdir(os.path.join(path, "include")) or not os.path.exists(path):
        return path
    return _INNER_PATH.sub("", path) or "/usr"


def is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _has_headers(name: str, prefix: str) -> bool:
    return os.path.isfile(os.path.join(prefix, "include", COMPONENTS[name].main_header))


def _has_trace(name: str, prefix: str) -> bool:
    library = COMPONENTS[name].libraries[0]
    return _has_headers(name, prefix) or any(shared_objects(d, library) for d in lib_dirs(prefix))


def _compiler_paths(name: str, environ: Environ, ambient: Set[str]) -> Tuple[str, List[str]]:
    """The variables that lead the compiler to headers or libraries, and those directories."""
    header, library = COMPONENTS[name].main_header, COMPONENTS[name].libraries[0]
    headers = [
        (variable, directory)
        for variable in ("CPATH", "C_INCLUDE_PATH")
        for directory in entries(environ, variable)
        if os.path.exists(os.path.join(directory, header))
    ]
    listed = entries(environ, "LIBRARY_PATH")
    libraries = [("LIBRARY_PATH", d) for d in listed if shared_objects(d, library)]
    firsts = dict(
        min(found, key=lambda hit: os.path.realpath(prefix_of(hit[1])) in ambient)
        for found in (headers, libraries)
        if found
    )
    return " and ".join(firsts) or "CPATH and LIBRARY_PATH", list(firsts.values())


def _programs_on_path(name: str, environ: Environ) -> Tuple[List[str], Optional[str]]:
    """The prefixes that PATH leads to, as far as the first wrapper round ucx_info, and that."""
    homes: List[str] = []
    for directory in entries(environ, "PATH"):
        path = os.path.join(directory, COMPONENTS[name].program)
        if is_program(path):
            home = prefix_of(os.path.dirname(os.path.realpath(path)))
            if _has_trace(name, home):
                homes.append(home)
            elif name == "ucx":
                return homes, path
    return homes, None


def _cmake_prefix(name: str, directory: str) -> str:
    prefix = prefix_of(directory)
    return prefix if _has_trace(name, prefix) else ""


def _pkg_config_prefix(name: str, directory: str) -> str:
    """Where the .pc file lies counts first: a moved installation keeps its old path inside."""
    path = os.path.join(directory, name + ".pc")
    if not os.path.isfile(path):
        return ""
    home = prefix_of(os.path.dirname(os.path.realpath(path)))
    if _has_trace(name, home) or not os.access(path, os.R_OK):
        return home
    with open(path, "rb") as file:
        stated = re.search(rb"^prefix[ \t]*=(.*)", file.read(), re.MULTILINE)
    value = os.fsdecode(stated.group(1)).replace("\\ ", " ") if stated else ""
    return next(iter(_paths(value, {"pcfiledir": directory})), "")


def _behind_wrapper(wrapper: str, environ: Environ, found_via: str) -> Installation:
    # UCX_MODULE_DIR in the environment would be echoed back, and may be another prefix.
    quiet = {name: value for name, value in environ.items() if not name.startswith("UCX_")}
    answer = ask([wrapper, "-b", "-c"], quiet)
    plugins = re.search(r"^UCX_MODULE_DIR=(/.*)", answer, re.MULTILINE)
    if not plugins:
        raise Error(f"{wrapper} prints no UCX_MODULE_DIR")
    found = _inspect("ucx", prefix_of(os.path.dirname(plugins.group(1))), found_via)
    # A moved ucx_info loads the system's libraries, and -c then speaks of those; -b does not.
    own = defines(answer).get("VERSION", "")
    if found.version.split(".")[:2] != own.split(".")[:2]:
        raise Error(f"{wrapper} is of UCX {own}, but runs on {found.version} in {found.prefix}")
    return found


def _real_lib_dir(found: Installation) -> str:
    return os.path.dirname(os.path.realpath(shared_objects(found.lib_dir, found.libraries[0])[0]))


def lib_dirs(prefix: str) -> List[str]:
    # lib comes last because a 64-bit distribution keeps 32-bit libraries there.
    lib64 = [] if os.path.islink(os.path.join(prefix, "lib64")) else ["lib64"]
    return [os.path.join(prefix, name) for name in ["lib/" + _MULTIARCH, *lib64, "lib", "lib64"]]


def shared_objects(lib_dir: str, library: str) -> List[str]:
    """The files from which the linker or the loader could take `library`, plainest first."""
    link = os.path.join(lib_dir, f"lib{library}.so")
    return [link] if os.path.isfile(link) else sorted(glob.glob(glob.escape(link) + ".*"))


def _inspect(name: str, prefix: str, found_via: str) -> Installation:
    component = COMPONENTS[name]
    include_dir = os.path.join(prefix, "include")
    header = os.path.join(include_dir, component.main_header)
    reason = _closed(prefix, include_dir, header, *lib_dirs(prefix))
    if reason:
        raise Error(reason)
    has_headers = _has_headers(name, prefix)
    first = component.libraries[0]
    linkable = [d for d in lib_dirs(prefix) if os.path.isfile(os.path.join(d, f"lib{first}.so"))]
    if not (has_headers and linkable):
        if not os.path.isdir(prefix):
            raise Error(f"{prefix} is not a directory")
        if any(shared_objects(d, first) for d in lib_dirs(prefix)):
            lacking = f"lib{first}.so" if has_headers else "include/" + component.main_header
            raise Error(
                f"{prefix} has {component.title}'s libraries, but its development files are "
                f"missing (no {lacking}); install its -dev or -devel package"
            )
        if has_headers:
            raise Error(f"{prefix} has {component.title}'s headers, but no lib{first}.so")
        raise Error(f"{prefix} holds no {component.title} (no include/{component.main_header})")
    lib_dir = linkable[0]
    try:
        read = _read_ucx if name == "ucx" else _read_hwloc
        version, features = read(include_dir, lib_dir)
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    return Installation(name, prefix, version, include_dir, lib_dir, found_via, features)


def defines(text: str) -> Dict[str, str]:
    pairs = re.findall(r"^#[ \t]*define[ \t]+(\w+)[ \t]+(\S+)", text, re.MULTILINE)
    return {name: value.strip('"') for name, value in pairs}


def header_defines(path: str) -> Dict[str, str]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"{path} is not a file")
    with open(path, encoding="latin-1") as header:
        return defines(header.read())


def _read_ucx(include_dir: str, lib_dir: str) -> Tuple[str, Tuple[str, ...]]:
    header = os.path.join(include_dir, "uct/api/version.h")
    version = header_defines(header).get("UCT_VERNO_STRING")
    if not version:
        raise Error(f"{header} gives no version")

    links = [os.path.join(lib_dir, f"lib{name}.so") for name in COMPONENTS["ucx"].libraries]
    # The linker takes the first name, and the loader the second.
    for link in links + [link + ".0" for link in links]:
        if not os.path.isfile(link):
            raise Error(f"{link} is missing")
    homes = sorted({os.path.dirname(os.path.realpath(link)) for link in links})
    if len(homes) > 1:
        raise Error(f"{lib_dir} mixes UCX libraries from {' and '.join(homes)}")

    texts = {link: _constants(link) for link in links}
    constants = texts[links[0]]
    if version.encode() + b"\0" not in constants:
        other = re.search(rb"1\.\d+\.\d+(?=\0)", constants)
        raise Error(
            f"the headers in {include_dir} are UCX {version}, but the libraries in {lib_dir} "
            f"are {other.group().decode() if other else 'of another version'}"
        )

    _verify_that_they_fit(links)
    _verify_one_source_tree(texts)
    _verify_one_source_tree({link: _debug_paths(link) for link in links})

    plugins = os.path.join(lib_dir, "ucx")
    files = [f"{plugins}/libuct_{plugin}.so.0" for plugin in [*_PLUGIN_FEATURES, "ib_mlx5"]]
    reason = _closed(plugins, *files)
    if reason:
        raise Error(reason)
    features = [
        feature
        for plugin, feature in _PLUGIN_FEATURES.items()
        if os.path.isfile(os.path.join(plugins, f"libuct_{plugin}.so.0"))
    ]
    if _is_too_old_to_tell_of_threads(version):
        has_threads = _build_defines(os.path.dirname(include_dir), lib_dir).get("ENABLE_MT") == "1"
    else:
        has_threads = b"without multi-thread support" not in constants
    if has_threads:
        features.append("thread_multiple")
    return version, tuple(sorted(features))


def _numbers(version: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _is_too_old_to_tell_of_threads(version: str) -> bool:
    """In 1.9, libucp has no message about them either way. 1.13 is known to have one."""
    return _numbers(version) < [1, 13]


def _build_defines(prefix: str, lib_dir: str) -> Dict[str, str]:
    """`ucx_info -b` opens nothing, and is right even if it loads another UCX's libraries."""
    command = [os.path.join(prefix, "bin", "ucx_info"), "-b"]
    try:
        return defines(ask(command, {"LD_LIBRARY_PATH": lib_dir}))
    except Error:
        # Distributions ship ucx_info in a package of its own.
        return {}


def _constants(library: str) -> bytes:
    """Which must be the same under the linker's name for it and under the loader's."""
    loaded = library + ".0"
    for path in (library, loaded):
        if os.path.getsize(path) > _LARGEST_LIBRARY:
            raise Error(f"{path} is damaged: it has {os.path.getsize(path)} bytes")
    (constants,) = sections(library, ".rodata")
    if not os.path.samefile(library, loaded) and sections(loaded, ".rodata") != [constants]:
        raise Error(f"{loaded} and {library} are different libraries")
    return constants


def _verify_that_they_fit(libraries: Sequence[str]) -> None:
    """Only libucp holds a version. But what the others offer changes between releases."""
    tables = {path: symbols(path) for path in libraries}
    offered = {name for defined, _ in tables.values() for name in defined}
    for user, (_, wanted) in tables.items():
        for name in sorted(wanted - offered):
            provider = os.path.join(os.path.dirname(user), f"lib{os.fsdecode(name[:3])}.so")
            raise Error(
                f"{provider} and {user} are of different versions: the first lacks "
                f"{os.fsdecode(name)}"
            )


def _debug_paths(library: str) -> bytes:
    # The second serves compilers from before DWARF 5.
    for name in (".debug_line_str", ".debug_str"):
        with contextlib.suppress(Error):
            return sections(library, name)[0]
    return b""


def _verify_one_source_tree(texts: Mapping[str, bytes]) -> None:
    """Log messages and debug data name files by the path that they had during the build."""
    trees = {}
    for library, text in texts.items():
        ends = [found.start() for found in re.finditer(rb"/src/uc[ptsm][/\0]", text)]
        starts = {os.fsdecode(text[text.rfind(b"\0", 0, end) + 1 : end]) for end in ends}
        # Debian has the compiler write a dot for the tree.
        roots = {os.path.normpath(path) for path in starts if os.path.isabs(path) or path == "."}
        if roots:
            trees[library] = roots
    for (first, ours), (second, theirs) in itertools.combinations(trees.items(), 2):
        if ours.isdisjoint(theirs):
            raise Error(
                f"{second} and {first} are of different builds: they were compiled in "
                f"{min(theirs)!r} and in {min(ours)!r}"
            )


def symbols(library: str) -> Tuple[Set[bytes], Set[bytes]]:
    """Of the names that begin as UCX's do, those that it defines and those that it needs."""
    table, names = sections(library, ".dynsym", ".dynstr")
    defined: Set[bytes] = set()
    needed: Set[bytes] = set()
    for start, kind, section in struct.iter_unpack("IBxH16x", table[: len(table) // 24 * 24]):
        is_optional = not section and kind >> 4 == 2  # STB_WEAK
        if names.startswith((b"ucp_", b"uct_", b"ucs_", b"ucm_"), start) and not is_optional:
            (defined if section else needed).add(names[start : names.find(b"\0", start)])
    return defined, needed


def sections(path: str, *wanted: str, offset: int = 0) -> List[bytes]:
    """Of 64-bit ELF at that offset. With debug data, the whole is a hundred times as large."""
    try:
        with open(path, "rb") as file:
            elf = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with elf:
            magic, table, count, names_index = struct.unpack_from("5s35xQ12xHH", elf, offset)
            if magic != b"\x7fELF\2":
                raise ValueError
            headers = [
                struct.unpack_from("I20xQQ24x", elf, offset + table + index * 64)
                for index in range(count)
            ]
            names = offset + headers[names_index][1]
            places = {
                elf[names + name : names + name + 16].partition(b"\0")[0]: (offset + start, size)
                for name, start, size in headers
            }
            found = [places[name.encode()] for name in wanted]
            if any(start + size > len(elf) for start, size in found):
                raise ValueError
            return [elf[start : start + size] for start, size in found]
    except (ValueError, LookupError, OverflowError, struct.error):
        raise Error(f"{path} is not a 64-bit shared library") from None


def _header_dirs(include_dir: str) -> List[str]:
    # Debian keeps hwloc's generated header in the second.
    return [include_dir, os.path.join(include_dir, _MULTIARCH)]


def _read_hwloc(include_dir: str, lib_dir: str) -> Tuple[str, Tuple[str, ...]]:
    configs = [os.path.join(d, "hwloc/autogen/config.h") for d in _header_dirs(include_dir)]
    config = next(filter(os.path.isfile, configs), configs[0])
    version = header_defines(config).get("HWLOC_VERSION")
    if not version:
        # Old releases give only their API's version, as 0x00MMmmpp.
        api = header_defines(os.path.join(include_dir, "hwloc.h")).get("HWLOC_API_VERSION", "")
        if not re.fullmatch(r"0x[0-9a-fA-F]{8}", api):
            raise Error(f"{config} gives no version")
        version = f"{int(api[4:6], 16)}.{int(api[6:8], 16)}"
    return version, ()


def ask(command: Sequence[str], environ: Environ) -> str:
    """What the program prints."""
    try:
        # A session of its own, so that what a wrapper script started ends with it.
        process = subprocess.Popen(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None
    with process:
        try:
            answer = os.fsdecode(process.communicate(timeout=_TOOL_TIMEOUT)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise Error(f"{command[0]} gave no answer in {_TOOL_TIMEOUT} s") from None
    if process.returncode:
        raise Error(
            f"{command[0]} failed with status {process.returncode}: {answer[-300:].strip()}"
        )
    return answer


def feature_evidence(ucx: Installation) -> Dict[str, bool]:
    """Whether UCX has each feature, leaving out those that cannot be told.

    No installed file names the InfiniBand transports, so this runs `ucx_info -b`.
    """
    evidence = {f: f in ucx.features for f in [*_PLUGIN_FEATURES.values(), "thread_multiple"]}
    if not evidence["verbs"]:
        evidence.update(dict.fromkeys(_TRANSPORT_DEFINES, False))
    # From 1.18 these are a plug-in of their own, which vendors package apart.
    has_mlx5 = os.path.isfile(os.path.join(ucx.lib_dir, "ucx/libuct_ib_mlx5.so.0"))
    if _numbers(ucx.version) >= [1, 18] and not has_mlx5:
        evidence.update(dc=False, mlx5_dv=False)
    build = _build_defines(ucx.prefix, ucx.lib_dir)
    if not build:
        if _is_too_old_to_tell_of_threads(ucx.version):
            del evidence["thread_multiple"]
        return evidence
    evidence["thread_multiple"] = build.get("ENABLE_MT") == "1"
    for feature, names in _TRANSPORT_DEFINES.items():
        evidence.setdefault(feature, any(build.get(name) == "1" for name in names))
    return evidence


def spack_spec(version: str, evidence: Mapping[str, bool]) -> str:
    """Features that are off stand too, or Spack up to 1.0 would assume whatever is asked for."""
    variants = sorted(("+" if has else "~") + feature for feature, has in evidence.items())
    return f"ucx@{version}" + "".join(variants)


def link_headers(installations: Iterable[Installation], directory: str) -> None:
    """Fill `directory` with links to the installations' headers, and to nothing else.

    gcc ignores -I/usr/include, and a shared include directory would bring other packages'
    headers to the front. -I to these links has neither fault.
    """
    for found in installations:
        for base in _header_dirs(found.include_dir):
            for root in COMPONENTS[found.name].header_roots:
                for header in _files_under(os.path.join(base, root)):
                    link = os.path.join(directory, os.path.relpath(header, base))
                    os.makedirs(os.path.dirname(link), exist_ok=True)
                    with contextlib.suppress(FileExistsError):
                        os.symlink(header, link)


def _files_under(path: str) -> List[str]:
    if os.path.isfile(path):
        return [path]
    found: List[str] = []
    seen = set()
    for directory, inner, files in os.walk(path, followlinks=True):
        real = os.path.realpath(directory)
        # A link may lead back, or above, or to a place that the walk reaches by its own name.
        leads_around = os.path.islink(directory) and directory != path and _nested(real, path)
        if leads_around or real in seen:
            inner.clear()
            continue
        seen.add(real)
        found += filter(os.path.isfile, (os.path.join(directory, file) for file in files))
    return found


def _nested(*directories: str) -> bool:
    real = list(map(os.path.realpath, directories))
    return os.path.commonpath(real) in real


def directory_flags(installations: Sequence[Installation]) -> List[str]:
    """-L and the run path. They must come ahead of Python's own, which name Python's prefix."""
    flags = []
    for lib_dir in _search_order(installations):
        if re.search(r":|\$\{?(ORIGIN|LIB|PLATFORM)", lib_dir):
            raise Error(
                f"the loader cannot take {lib_dir!r} as a run path",
                "Give as the prefix a symbolic link with no colon or dollar sign in its path.",
            )
        split_at_commas = "," in lib_dir
        rpath = ["-Xlinker", "-rpath", "-Xlinker", lib_dir]
        flags += ["-L" + lib_dir, *(rpath if split_at_commas else ["-Wl,-rpath," + lib_dir])]
    return flags


def link_flags(installations: Sequence[Installation]) -> List[str]:
    """Flags that make the result load these libraries, whatever LD_LIBRARY_PATH holds."""
    needed = []
    for found in installations:
        for library in found.libraries:
            file = os.path.basename(shared_objects(found.lib_dir, library)[0])
            # CUDA's wheels have only the versioned name.
            needed.append("-l" + library if file.endswith(".so") else "-l:" + file)
    return [
        *directory_flags(installations),
        # DT_RPATH, because LD_LIBRARY_PATH overrides DT_RUNPATH.
        "-Wl,--disable-new-dtags",
        # A library that only libucp needs would be sought on a moved libucp's stale run path.
        *["-Wl,--push-state,--no-as-needed", *needed, "-Wl,--pop-state"],
    ]


def _search_order(installations: Sequence[Installation]) -> List[str]:
    """Library directories, so ordered that none offers its own copy of a later one's library."""

    def shadows(early: Installation, late: Installation) -> bool:
        return not os.path.samefile(early.lib_dir, late.lib_dir) and any(
            shared_objects(early.lib_dir, library) for library in late.libraries
        )

    remaining = list(installations)
    order: List[str] = []
    while remaining:
        safe = [a for a in remaining if not any(shadows(a, b) for b in remaining)]
        if not safe:
            places = " and ".join(f"{found.name} in {found.lib_dir}" for found in remaining)
            raise Error(
                f"cannot load {places}: each directory has a copy of the other's library",
                "Take both from one prefix, or one of them from a prefix of its own.",
            )
        remaining.remove(safe[0])
        if safe[0].lib_dir not in order:
            order.append(safe[0].lib_dir)
    return order
