"""What programs and scripts could rely on in the released main is still there."""

import json
import re
import sys

import pytest
from support import downloads
from support.commands import BARE_ENV, CHECKOUT, isolated, run

SIGNATURES = """
import inspect, json, ucx_paths, ucx_check.cli, ucx_tools.build, ucx_tools.cli, ucx_tools.cuda
public = {f"ucx_paths.{n}": v for n, v in vars(ucx_paths).items() if not n.startswith("_")
          and not inspect.ismodule(v) and getattr(v, "__module__", "ucx_paths") == "ucx_paths"}
for name in ("ucx_check.cli.main", "ucx_tools.cli.main", "ucx_tools.cuda.find_cuda",
             "ucx_tools.build.extension_args", "ucx_tools.build.build_ext"):
    public[name] = eval(name)
def shape(v):
    return str(inspect.signature(v)) if inspect.isfunction(v) else getattr(v, "_fields", "")
print(json.dumps({name: shape(value) for name, value in public.items()}))
"""


def python(checkout, *arguments, runner=run, **options):
    env = {**BARE_ENV, "PYTHONPATH": f"{checkout}/helper", "COLUMNS": "999"}
    return runner(sys.executable, "-B", *arguments, env=env, cwd="/", **options).stdout


def test_public_names_keep_their_signatures(released):
    before, after = (json.loads(python(c, "-c", SIGNATURES)) for c in (released, CHECKOUT))
    assert {"ucx_paths.find_ucx", "ucx_paths.link_flags", "ucx_paths.COMPONENTS"} < set(before)
    assert {name: after.get(name) for name in before} == before


@pytest.mark.parametrize(
    "command",
    ["ucx_check", *(f"ucx_tools {name}" for name in ("show", "flags", "run", "spack-external"))],
)
def test_every_flag_is_still_taken(released, command):
    before, after = (
        set(re.findall(r"\[(--[^]]+)", python(checkout, "-m", *command.split(), "--help")))
        for checkout in (released, CHECKOUT)
    )
    assert before and before <= after


def covers(after, before):
    """Whether all that was in a report is still there. Further keys may have come."""
    if isinstance(before, dict):
        return all(key in after and covers(after[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(after) == len(before) and all(map(covers, after, before))
    return after == before


@pytest.mark.slow
@pytest.mark.parametrize("tls", ["tcp", "no-such"])
def test_the_report_on_ucxx_is_the_same(released, tls):
    def report(checkout):
        env = {**BARE_ENV, "UCX_TLS": tls, "UCX_LOG_LEVEL": "fatal"}
        env["PYTHONPATH"] = f"{checkout}/helper:{downloads.ucxx_site()}"
        command = [sys.executable, "-B", "-m", "ucx_check", "--json"]
        text = isolated(*command, env=env, cwd="/", status=int(tls != "tcp")).stdout
        # The kernel's count includes UCX's own talk, which varies.
        return json.loads(re.sub(r'"tcp_bytes": \d+', '"tcp_bytes": 1', text))

    before, after = report(released), report(CHECKOUT)
    # The words of a finding may get better, and there may be more findings.
    old, new = ({(f["name"], f["verdict"]) for f in r.pop("findings")} for r in (before, after))
    assert len(old) > 8 and old <= new
    assert len(before.pop("problems")) == len(after["problems"]) and before.pop("notes")
    assert covers(after, before), (before, after)
