"""The calls of UCX-Py's low layer, which ucx_api offers under the same names."""

import enum
import re
import sys

__all__ = ["Feature", "UCXAddress", "UCXContext", "UCXEndpoint", "UCXWorker"]
__all__ += ["get_current_options", "tag_recv_nb", "tag_send_nb"]

Feature = enum.Enum("Feature", "TAG WAKEUP")


def _compiled():
    return sys.modules[__package__ + ".ucx_api"]


def get_current_options():
    return dict(re.findall(r"(?m)^UCX_(\w+)=(.*)", _compiled().settings_text()))


class UCXContext:
    cuda_support = True

    def __init__(self, config_dict, feature_flags):
        self.worker = _compiled().Worker(config_dict)
        self.info = self.worker.context_text


class UCXAddress(bytes):
    @classmethod
    def from_buffer(cls, buffer):
        return cls(buffer)


class UCXWorker:
    def __init__(self, context):
        self.handle, self.callbacks = context.worker, {}
        self.init_blocking_progress_mode, self.arm = self.handle.descriptor, self.handle.arm

    def get_address(self):
        return UCXAddress(self.handle.address())

    def progress(self):
        while self.handle.progress():
            pass
        for request in list(self.callbacks):
            self._call_back_if_ended(request)

    def _call_back_if_ended(self, request):
        try:
            if request.done():
                self.callbacks.pop(request)(request, None)
        except ConnectionError as error:
            self.callbacks.pop(request)(request, error)

    def request_cancel(self, request):
        self.handle.cancel(request)
        self._call_back_if_ended(request)

    def started(self, request, callback):
        if request.done():
            return None
        self.callbacks[request] = callback
        return request


class UCXEndpoint:
    @classmethod
    def create_from_worker_address(cls, worker, address, endpoint_error_handling):
        endpoint = cls()
        endpoint.worker, endpoint.handle = worker, worker.handle.connect_to_worker(bytes(address))
        endpoint.info = endpoint.handle.info
        return endpoint

    def close(self):
        """As UCX-Py's, it blocks until the endpoint is flushed, and ignores how that ends."""
        try:
            request = self.handle.close()
            while not request.done():
                self.worker.progress()
        except ConnectionError:
            pass


def tag_send_nb(ep, buffer, nbytes, tag, cb_func):
    return ep.worker.started(ep.handle.tag_send(buffer[:nbytes], tag), cb_func)


def tag_recv_nb(worker, buffer, nbytes, tag, cb_func):
    return worker.started(worker.handle.tag_recv(buffer[:nbytes], tag), cb_func)
