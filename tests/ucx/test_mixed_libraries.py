"""An installation whose files are damaged, or of several releases, is refused."""

import itertools
import os
import shutil

import pytest
from support import downloads
from support.commands import ucx_paths_command
from support.layouts import real_copy
from support.probes import NEW, OLD
from ucx_paths import RefusedError, find_ucx

CONDA = "1.9.0 1.12.1 1.14.1 1.15.0 1.16.0 1.17.0 1.18.0 1.18.1 1.19.0 1.19.1 1.20.0 1.20.1 1.22.0"
WHEELS = "1.14.1 1.15.0 1.16.0 1.17.0 1.18.0 1.18.1 1.19.0 1.20.1 1.22.0"


def assert_mixture_is_refused(prefix, host, guest, stranger):
    (prefix / "lib").mkdir(parents=True)
    (prefix / "include").symlink_to(host / "include")
    for name in ("ucp", "uct", "ucs", "ucm"):
        shutil.copy((guest if name == stranger else host) / f"lib/lib{name}.so", prefix / "lib")
        (prefix / f"lib/lib{name}.so.0").symlink_to(f"lib{name}.so")
    with pytest.raises(RefusedError, match=f"{prefix}/lib/lib{stranger}.so"):
        find_ucx(prefix)
    shutil.rmtree(prefix)


@pytest.mark.parametrize("stranger", ["uct", "ucs", "ucm"])
def test_a_library_of_the_next_release_is_refused(tmp_path, stranger):
    host, guest = map(downloads.conda_ucx, ("1.18.1", "1.19.0"))
    assert_mixture_is_refused(tmp_path / "mixed", host, guest, stranger)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "fetch, versions", [(downloads.conda_ucx, CONDA), (downloads.wheel_ucx, WHEELS)]
)
def test_every_release_passes_and_every_mixture_of_neighbours_fails(tmp_path, fetch, versions):
    prefixes = [fetch(version) for version in versions.split()]
    assert [find_ucx(prefix).version for prefix in prefixes] == versions.split()
    for pair in zip(prefixes, prefixes[1:]):
        for (host, guest), stranger in itertools.product(
            [pair, pair[::-1]], ["uct", "ucs", "ucm"]
        ):
            assert_mixture_is_refused(tmp_path / "mixed", host, guest, stranger)


@pytest.mark.parametrize(
    "name, size",
    [("libucm.so", 0), ("libucm.so.0", 0), ("libuct.so.0", 100_000), ("libucp.so", 2**32)],
)
def test_a_library_of_the_wrong_size_is_named(tmp_path, name, size):
    prefix = real_copy(downloads.wheel_ucx(NEW), tmp_path / "damaged", ["bin", "ucx"])
    os.truncate(prefix / "lib" / name, size)
    with pytest.raises(RefusedError, match=f"lib/{name} is "):
        find_ucx(prefix)


def test_the_loaders_file_must_be_the_linkers(tmp_path):
    prefix = real_copy(downloads.wheel_ucx(NEW), tmp_path / "mixed", ["bin", "ucx"])
    shutil.copy(downloads.wheel_ucx(OLD) / "lib/libucp.so.0", prefix / "lib")
    with pytest.raises(RefusedError, match="libucp.so.0 and .* are different libraries"):
        find_ucx(prefix)


def test_a_pipe_in_place_of_a_header_does_not_hang(tmp_path):
    prefix = real_copy(downloads.wheel_ucx(NEW), tmp_path / "piped", ["bin", "ucx", "version.h"])
    os.mkfifo(prefix / "include/uct/api/version.h")
    error = ucx_paths_command("show", "--prefix", prefix, status=1, timeout=10).stderr
    assert "version.h is not a file" in error
