"""A preload for the scheduler and the workers: closes the HTTP port, which has no authentication.

If the setting names a socket, the scheduler serves its dashboard there, to its owner alone.
"""

import importlib.util
from typing import Any

import dask.config
from distributed import Scheduler
from distributed.http.routing import RoutingApplication
from distributed.http.utils import get_handlers
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_unix_socket

SETTING = "ucx-dask.dashboard-socket"
# What the dashboard's pages link to.
ROUTES = ["distributed.http.scheduler.info", "distributed.http.statics"]


def _serve_dashboard(scheduler: Any, path: str) -> None:
    from distributed.dashboard.scheduler import connect

    application = RoutingApplication(get_handlers(scheduler, ROUTES, ""))
    server = HTTPServer(application)
    server.add_socket(bind_unix_socket(path, mode=0o600))
    connect(application, server, scheduler, prefix="")


async def dask_setup(server: Any) -> None:
    server.http_server.stop()
    await server.http_server.close_all_connections()
    path = dask.config.get(SETTING, None)
    if path and isinstance(server, Scheduler) and importlib.util.find_spec("bokeh"):
        _serve_dashboard(server, str(path))
