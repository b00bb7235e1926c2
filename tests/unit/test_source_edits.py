"""Each edit applies exactly once."""

import pytest
from support.commands import RELEASES
from support.standin import lay_out
from ucx_recipe import source_edits

# The file of each edit, with the first and last minor release that has the trait.
TRAITS = [
    ("ucp/__init__.py", "rdmacm,tcp,sockcm", 16, 19),
    ("setup.py", "'/spec/include'", 20, 24),
    ("setup.py", "-Wno-error", 20, 99),
    ("ucp/__init__.py", "except pynvml.NVMLError_NotSupported", 34, 99),
    ("ucp/__init__.py", "def _spare_gpus", 22, 43),
    ("setup.py", "raise ModuleNotFoundError", 38, 99),
    ("ucp/__init__.py", "raise ModuleNotFoundError", 38, 99),
]


def prepare(tmp_path, version, alter=None, include_dir="/spec/include"):
    source = lay_out(version, tmp_path / "source")
    if alter:
        alter(source)
    minor = int(version.split(".")[1])
    source_edits.prepare(str(source), str(tmp_path / "edited"), minor, include_dir)
    return tmp_path / "edited"


@pytest.mark.parametrize("version", RELEASES)
def test_every_release_gets_its_own_edits(tmp_path, version):
    edited, minor = prepare(tmp_path, version), int(version.split(".")[1])
    for path, result, first, last in TRAITS:
        text = (edited / path).read_text()
        assert text.count(result) == (first <= minor <= last)
        compile(text, path, "exec")
    if minor >= 29:
        assert '"setuptools.build_meta"' in (edited / "pyproject.toml").read_text()
        assert [path.name for path in edited.iterdir() if path.is_dir()] == ["ucp"]
    assert (tmp_path / "source/docs").is_dir()


@pytest.mark.parametrize("count", [0, 2])
def test_an_edit_that_does_not_match_once_says_so(tmp_path, count):
    def alter(tree):
        (tree / "ucp/__init__.py").write_text('default = "sockcm"\n' * count)

    with pytest.raises(source_edits.EditError, match=f"__init__.py .* matches {count} times"):
        prepare(tmp_path, "0.16.0", alter)


def test_a_missing_file_or_directory_says_so(tmp_path):
    with pytest.raises(source_edits.EditError, match="pyproject.toml .* matches 0 times"):
        prepare(tmp_path / "a", "0.44.0", lambda tree: (tree / "pyproject.toml").unlink())
    with pytest.raises(source_edits.EditError, match="docs/"):
        prepare(tmp_path / "b", "0.44.0", lambda tree: (tree / "docs").rename(tree / "manual"))


def test_any_include_directory_stays_text(tmp_path):
    path = "/o'dd \"dir\\1\n/é"
    assert ascii(path) in (prepare(tmp_path, "0.22.0", None, path) / "setup.py").read_text()


def test_a_linked_file_and_old_objects_stay_in_the_users_tree(tmp_path):
    def alter(tree):
        (tree / "setup.py").rename(tmp_path / "mine.py")
        (tree / "setup.py").symlink_to(tmp_path / "mine.py")
        (tree / "build").mkdir()

    edited = prepare(tmp_path, "0.44.0", alter)
    assert '"-Werror"' in (tmp_path / "mine.py").read_text()
    assert '"-Werror"' not in (edited / "setup.py").read_text()
    assert not (edited / "build").exists()
