import json

import pytest


@pytest.fixture
def shared(cluster, tmp_path):
    """The directory that the nodes share. Every test must leave it empty, and no process."""
    directory = tmp_path / "shared dir"
    directory.mkdir()
    cluster.wait_until_idle()
    yield directory
    assert list(directory.iterdir()) == []
    assert cluster.processes("ucx.check") == ""


@pytest.fixture
def srun(cluster, shared, binding):
    def run(*arguments, options="-N2", script='exec "$@"', built=binding, environ=(), status=0):
        command = ["srun", *options.split(), "bash", "-c", script, "bash", built.command, "--json"]
        result = cluster.run(
            *command, *arguments, cwd=shared, environ=built.env(environ), status=status
        )
        return json.loads(result.stdout)

    return run
