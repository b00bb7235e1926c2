"""Ties each worker of the job to its task, and writes down its counts as it ends.

The script may restart the workers or shut the cluster down, so nobody could ask them afterwards.
"""

import json
import logging
import os
import signal
from typing import Any

from ucx_check.system import libc

from .. import report

# It names a file of the task's.
COUNTS_VARIABLE = "DASK_UCX_JOB_COUNTS"


def _is_no_heartbeat_error(record: logging.LogRecord) -> bool:
    """Filters out a heartbeat that meets a closing cluster. The task reports a lost one itself."""
    return "during heartbeat" not in str(record.msg)


def dask_setup(worker: Any) -> None:
    # Dask's own watch on the parent needs the GIL, which a stuck task may hold.
    libc.die_with_parent()
    # Ctrl-C reaches every process of the job. The task then closes its workers in order.
    signal.signal(signal.SIGINT, lambda *_: None)
    logging.getLogger("distributed.worker").addFilter(_is_no_heartbeat_error)


def dask_teardown(worker: Any) -> None:
    with open(os.environ[COUNTS_VARIABLE], "a") as counts:
        print(json.dumps(report.totals()), file=counts)
    # A heartbeat that is under way would now end in a traceback of Tornado's.
    logging.disable()
