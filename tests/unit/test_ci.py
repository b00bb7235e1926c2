"""The workflows, and what ci/matrix.py does with its results. No Spack is needed."""

import sys
from xml.etree import ElementTree

import matrix
import pytest
import results
import yaml
from results import FAILED, PASSED, SKIPPED, Result
from support import downloads
from support.commands import CHECKOUT, run

WORKFLOWS = sorted((CHECKOUT / ".github/workflows").glob("*.yml"))
CELL = "py-ucx-py@0.44.0{} ^python@3.11: ^ucx@1.17:"


def test_the_workflows_pass_actionlint():
    tools = downloads.conda("actionlint", "shellcheck") / "bin"
    linted = run(
        tools / "actionlint", "-shellcheck", tools / "shellcheck", *WORKFLOWS, status=None
    )
    assert (linted.returncode, linted.output) == (0, "")


def test_only_the_cache_is_written_and_never_for_a_pull_request():
    for path in WORKFLOWS:
        workflow = yaml.safe_load(path.read_text())
        # YAML reads `on` as true.
        triggers = workflow[True]
        assert "workflow_call" in triggers or workflow["permissions"] == {"contents": "read"}
        for job in workflow["jobs"].values():
            written = [name for name, use in job.get("permissions", {}).items() if use == "write"]
            pushes = "--push" in job.get("with", {}).get("arguments", "")
            assert written == (["packages"] if pushes else [])
            if pushes and "pull_request" in triggers:
                assert job["if"] == "github.event_name == 'push'"


def test_the_workflows_give_arguments_that_the_runner_takes(monkeypatch):
    jobs = [job for path in WORKFLOWS for job in yaml.safe_load(path.read_text())["jobs"].values()]
    for job in (job for job in jobs if "with" in job):
        text = job["with"]["arguments"].replace("${{ github.repository }}", "owner/name")
        axes = job.get("strategy", {}).get("matrix", {})
        for name in axes:
            text = text.replace(f"${{{{ matrix.{name} }}}}", "1")
        monkeypatch.setattr(sys, "argv", ["matrix.py", *text.split()])
        parts = matrix.parse().shard[1]
        assert axes.get("era", axes.get("part", [1])) == list(range(1, parts + 1))


def result(stage, outcome, cell="py-ucx-py@0.44.0", message="", **facts):
    return Result(cell, stage, outcome, message, 1.0, facts)


@pytest.mark.parametrize(
    "asked, done, expected",
    [
        (["audit", "solve"], [result("audit", PASSED, ""), result("solve", SKIPPED)], False),
        (["verify"], [result("install", PASSED), result("verify", SKIPPED)], False),
        (["solve"], [result("solve", SKIPPED), result("solve", PASSED, "other")], True),
        (["audit"], [result("audit", PASSED, "")], True),
    ],
)
def test_a_run_that_skipped_all_that_was_asked_proves_nothing(asked, done, expected):
    assert matrix.proves_something(done, asked) == expected


def test_junit_stays_well_formed_whatever_a_compiler_prints(tmp_path):
    done = [result("install", FAILED, message="See log\n\x1b[1;31m<error>\x1b[0m \x00&")]
    results.write_junit([*done, result("solve", PASSED, ucx="1.19.0")], "Spack", tmp_path / "j")
    failed, passed = ElementTree.parse(tmp_path / "j").iter("testcase")
    assert [child.tag for child in (*failed, *passed)] == ["failure", "properties"]
    assert "See log\n&lt;error&gt; &amp;" in (tmp_path / "j").read_text()
