"""ucx-py-check, as pip installs it."""

import os
import sys


def main() -> int:
    # A loaded module may have put another release's ucx_check on PYTHONPATH.
    sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
    from ucx_check import cli

    # The build record is sought along the path, which must be the user's again.
    del sys.path[0]
    return cli.main()
