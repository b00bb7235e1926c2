"""Calls into the libucp that this process has loaded."""

import ctypes
import functools
import re
import struct
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import List

from . import libc, libraries

UCP_PARAM_FIELD_FEATURES = UCP_FEATURE_TAG = 1


def _loaded() -> ctypes.CDLL:
    return ctypes.CDLL(libraries.named("ucp", libraries.mapped())[0])


def _printed(function: str, handle: int) -> str:
    print_info = libc.declared(_loaded(), function, None, c_void_p, c_void_p)
    return libc.written_by(functools.partial(print_info, handle))


def endpoint_text(handle: int) -> str:
    return _printed("ucp_ep_print_info", handle)


def gpu_memory_domains(context: int) -> List[str]:
    """Returns the memory domains that can register GPU memory, as GPUDirect RDMA needs."""
    print_info = libc.declared(_loaded(), "ucp_mem_print_info", None, c_char_p, c_void_p, c_void_p)
    text = libc.written_by(functools.partial(print_info, b"64K,cuda", context))
    return " ".join(re.findall(r"registered on:(.*)", text)).split()


def usable_transports(major: int, minor: int) -> List[str]:
    """Asks the loaded library, since `ucx_info -d` may load another and ignores UCX_TLS."""
    types = (c_uint, c_uint, c_char_p, c_void_p, POINTER(c_void_p))
    init = libc.declared(_loaded(), "ucp_init_version", c_int, *types)
    ucp_params = struct.pack("QQ240x", UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG)
    context = c_void_p()
    init(major, minor, ucp_params, None, ctypes.byref(context))
    if not context.value:
        return []
    text = _printed("ucp_context_print_info", context.value)
    return re.findall(r"(?m)^#\s+resource\s.*\s(\S+/\S+)$", text)
