import sys
from pathlib import Path

import pytest
from support import dask_stack, downloads
from support.commands import isolated


@pytest.fixture
def scenario(request, dask_backend, tmp_path):
    """Runs a function of a file beside this one, in a Python with Dask and a network of its own.

    It asserts for itself. Unless it is `noisy`, it must print nothing.
    """

    def run(name, *arguments, on="ucxx", dask=downloads.NEWER_DASK, noisy=False, **environ):
        paths, python = environ.pop("paths", []), environ.pop("python", sys.executable)
        status = environ.pop("status", 0)
        if on == "ucxx":
            site = downloads.ucxx_site()
        else:
            site = on and request.getfixturevalue(on).site_dir
        file, function = name.split(".")
        env = dask_stack.environment(site, dask_backend, tmp_path, dask, python, **environ)
        env["PYTHONPATH"] = ":".join(map(str, [*paths, env["PYTHONPATH"], Path(__file__).parent]))
        script = Path(__file__).with_name(f"{file}_scenarios.py")
        result = isolated(
            python, script, function, *arguments, env=env, cwd=tmp_path, status=status
        )
        assert noisy or result.output == ""
        return result.output

    return run
