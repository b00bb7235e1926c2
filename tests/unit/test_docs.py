"""The manual's links lead somewhere, and it names what the product has."""

import re

import pytest
from support.commands import CHECKOUT, HELPER, run
from ucx_check import options as check_options
from ucx_dask import cli as dask_cli
from ucx_dask.causes import Kind
from ucx_tools import cli as paths_cli

README = CHECKOUT / "README.md"
PAGES = sorted((CHECKOUT / "docs").glob("*.md"))
MANUAL = "\n".join(page.read_text() for page in [README, *PAGES])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def in_source(pattern, *places):
    files = (path for place in places for path in place.rglob("*.py"))
    found = {name for path in files for name in re.findall(pattern, path.read_text())}
    assert found
    return found


@pytest.mark.parametrize(
    "page", [README, CHECKOUT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name
)
def test_every_link_has_its_page_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    table = README.read_text().partition("## Documentation")[2]
    assert set(re.findall(r"\(docs/(.*?)\)", table)) == {page.name for page in PAGES}


def test_every_path_that_the_manual_or_a_message_names_exists():
    named = set(
        re.findall(r"(?<![\w.])(?:benchmarks|ci|deploy|examples|helper|tests)/[\w/.-]*\w", MANUAL)
    )
    named |= in_source(r"docs/\w+\.md", HELPER, CHECKOUT / "deploy")
    made_by_the_reader = {"deploy/spack-ucx/mirror", "deploy/vendor-ucx/ucx.yaml"}
    assert {path for path in named if not (CHECKOUT / path).exists()} <= made_by_the_reader


@pytest.mark.parametrize(
    "pattern, place",
    [
        (r'Finding\(\s*"([\w .-]+)"', "helper/ucx_check"),
        (r'\bvariant\(\s*"(\w+)"', "repos/packages/py-ucxx"),
        (r'"(ucx-dask\.[\w-]+)"', "helper/ucx_dask"),
    ],
    ids=["findings", "variants", "settings"],
)
def test_every_name_is_documented(pattern, place):
    spans = " ".join(f"`{text}`" for text in re.findall(r"`([^`\n]+)`", MANUAL))
    names = in_source(pattern, CHECKOUT / place)
    assert {name for name in names if not re.search(rf"[` ]{name}[` ]", spans)} == set()


def options_of(parser):
    for action in parser._actions:
        yield from (name for name in action.option_strings if name.startswith("--"))
        if isinstance(action.choices, dict):
            for subcommand in action.choices.values():
                yield from options_of(subcommand)


@pytest.mark.parametrize(
    "parser, page, section",
    [
        (check_options._parser, "reference.md", "## Options of the check"),
        (dask_cli.run_parser, "reference.md", "## Options of ucx-dask run"),
        (paths_cli.parser, "ucx-paths.md", ""),
    ],
    ids=["ucx-py-check", "ucx-dask", "ucx-paths"],
)
def test_the_manual_has_the_options_of_each_parser_and_no_others(parser, page, section):
    text = (CHECKOUT / "docs" / page).read_text()
    real = set(options_of(parser())) - {"--help"}
    if section:
        # The first column of its table.
        rows = text.partition(section)[2].partition("\n## ")[0]
        text = " ".join(re.findall(r"(?m)^\| (.*?) \| ", rows))
        assert set(re.findall(r"--[a-z-]+", text)) - real == set()
    assert real - set(re.findall(r"--[a-z-]+", text)) == set()


def test_the_reference_has_every_kind_of_cause():
    reference = (CHECKOUT / "docs/reference.md").read_text()
    assert [kind.value for kind in Kind if f"`{kind.value}`" not in reference] == []


def test_the_manual_stays_short():
    def words(text):
        return len([word for word in text.split() if re.search(r"\w", word)])

    assert words(README.read_text()) <= 650 and words(MANUAL) <= 10500


def test_each_of_dasks_settings_is_documented_as_a_variable_too():
    settings = in_source(r'"(ucx-dask\.[\w-]+)"', CHECKOUT / "helper/ucx_dask")
    variables = {"DASK_" + name.upper().replace("-", "_").replace(".", "__") for name in settings}
    assert len(variables) > 1 and {name for name in variables if name not in MANUAL} == set()


def test_each_block_that_uses_an_environment_first_adds_our_recipes():
    blocks = [text for text in re.findall(r"(?s)```sh\n(.*?)```", MANUAL) if "spack -e" in text]
    assert blocks and [text for text in blocks if not text.startswith("spack repo add")] == []


def test_every_make_command_has_its_target():
    targets = set(re.findall(r"(?m)(?:^|`)make ([a-z][\w-]*)", MANUAL)) - {"clean"}
    assert {"install", "demo", "test"} <= targets
    run("make", "--dry-run", *targets, cwd=CHECKOUT)
