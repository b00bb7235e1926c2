cdef extern from "hwloc.h":
    const char *HWLOC_VERSION
    unsigned hwloc_get_api_version()


def header_version():
    return HWLOC_VERSION.decode()


def api_version():
    return hwloc_get_api_version()
