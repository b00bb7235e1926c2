from libc.stdint cimport uint16_t, uint64_t, uintptr_t
from libc.stdio cimport FILE, fclose
from libc.stdlib cimport free
from libc.string cimport memset


cdef extern from "<arpa/inet.h>":
    struct in_addr:
        pass
    struct sockaddr:
        pass
    struct sockaddr_storage:
        pass
    struct sockaddr_in:
        int sin_family
        uint16_t sin_port
        in_addr sin_addr
    int AF_INET
    uint16_t htons(uint16_t)
    uint16_t ntohs(uint16_t)
    int inet_pton(int, const char *, void *)


cdef extern from "<stdio.h>":
    FILE *open_memstream(char **, size_t *)


cdef extern from "<uct/api/version.h>":
    """
    #if UCT_VERNO_MINOR >= 18
    #warning "as in UCX-Py, these headers cause a warning"
    #endif
    """
    const char *UCT_VERNO_STRING


cdef extern from "<ucp/api/ucp.h>":
    ctypedef enum ucs_status_t:
        UCS_OK
        UCS_INPROGRESS
    ctypedef enum ucp_err_handling_mode_t:
        UCP_ERR_HANDLING_MODE_PEER
    enum:
        UCP_PARAM_FIELD_FEATURES
        UCP_FEATURE_TAG
        UCP_FEATURE_STREAM
        UCP_FEATURE_WAKEUP
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR
        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
        UCP_LISTENER_ATTR_FIELD_SOCKADDR
        UCP_EP_PARAM_FIELD_FLAGS
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
        UCP_EP_CLOSE_FLAG_FORCE
        UCS_CONFIG_PRINT_CONFIG
        UCP_EP_PARAM_FIELD_SOCK_ADDR
        UCP_EP_PARAM_FIELD_CONN_REQUEST
        UCP_EP_PARAM_FIELD_ERR_HANDLER
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
        UCP_EP_PARAMS_FLAGS_CLIENT_SERVER
        UCP_OP_ATTR_FIELD_FLAGS
        UCP_STREAM_RECV_FLAG_WAITALL

    struct ucp_context:
        pass
    struct ucp_config:
        pass
    struct ucp_address:
        pass
    struct ucp_worker:
        pass
    struct ucp_listener:
        pass
    struct ucp_ep:
        pass
    struct ucp_conn_request:
        pass
    ctypedef struct ucp_params_t:
        uint64_t field_mask
        uint64_t features
    ctypedef struct ucp_worker_params_t:
        uint64_t field_mask
    ctypedef struct ucs_sock_addr_t:
        const sockaddr *addr
        unsigned addrlen
    ctypedef struct ucp_listener_conn_handler_t:
        void (*cb)(ucp_conn_request *, void *)
        void *arg
    ctypedef struct ucp_err_handler_t:
        void (*cb)(void *, ucp_ep *, ucs_status_t)
        void *arg
    ctypedef struct ucp_listener_params_t:
        uint64_t field_mask
        ucs_sock_addr_t sockaddr
        ucp_listener_conn_handler_t conn_handler
    ctypedef struct ucp_listener_attr_t:
        uint64_t field_mask
        sockaddr_storage sockaddr
    ctypedef struct ucp_ep_params_t:
        uint64_t field_mask
        unsigned flags
        ucs_sock_addr_t sockaddr
        ucp_conn_request *conn_request
        const ucp_address *address
        ucp_err_handling_mode_t err_mode
        ucp_err_handler_t err_handler
    ctypedef struct ucp_request_param_t:
        unsigned op_attr_mask
        unsigned flags

    bint UCS_PTR_IS_ERR(void *)
    ucs_status_t UCS_PTR_STATUS(void *)
    const char *ucs_status_string(ucs_status_t)
    void ucp_get_version(unsigned *, unsigned *, unsigned *)
    ucs_status_t ucp_config_read(const char *, const char *, ucp_config **)
    ucs_status_t ucp_config_modify(ucp_config *, const char *, const char *)
    void ucp_config_print(ucp_config *, FILE *, const char *, int)
    ucs_status_t ucp_worker_get_efd(ucp_worker *, int *)
    ucs_status_t ucp_worker_arm(ucp_worker *)
    ucs_status_t ucp_worker_get_address(ucp_worker *, ucp_address **, size_t *)
    void ucp_request_cancel(ucp_worker *, void *)
    ucs_status_t ucp_init(const ucp_params_t *, void *, ucp_context **)
    ucs_status_t ucp_worker_create(ucp_context *, const ucp_worker_params_t *, ucp_worker **)
    unsigned ucp_worker_progress(ucp_worker *)
    ucs_status_t ucp_listener_create(ucp_worker *, const ucp_listener_params_t *, ucp_listener **)
    ucs_status_t ucp_listener_query(ucp_listener *, ucp_listener_attr_t *)
    void ucp_listener_destroy(ucp_listener *)
    ucs_status_t ucp_ep_create(ucp_worker *, const ucp_ep_params_t *, ucp_ep **)
    void ucp_ep_print_info(ucp_ep *, FILE *)
    void ucp_context_print_info(ucp_context *, FILE *)
    void *ucp_ep_close_nbx(ucp_ep *, const ucp_request_param_t *)
    void *ucp_tag_send_nbx(ucp_ep *, const void *, size_t, uint64_t, const ucp_request_param_t *)
    void *ucp_tag_recv_nbx(
        ucp_worker *, void *, size_t, uint64_t, uint64_t, const ucp_request_param_t *
    )
    void *ucp_stream_send_nbx(ucp_ep *, const void *, size_t, const ucp_request_param_t *)
    void *ucp_stream_recv_nbx(ucp_ep *, void *, size_t, size_t *, const ucp_request_param_t *)
    ucs_status_t ucp_request_check_status(void *)
    void ucp_request_free(void *)


cdef ucp_request_param_t PLAIN


def header_version():
    return UCT_VERNO_STRING.decode()


def get_ucx_version():
    cdef unsigned major = 0, minor = 0, patch = 0
    ucp_get_version(&major, &minor, &patch)
    return major, minor, patch


def settings_text():
    cdef ucp_config *config = NULL
    cdef char *text = NULL
    cdef size_t length = 0
    cdef FILE *stream = open_memstream(&text, &length)
    check(ucp_config_read(NULL, NULL, &config))
    ucp_config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG)
    fclose(stream)
    return text[:length].decode()


cdef check(ucs_status_t status):
    if status != UCS_OK:
        raise ConnectionError(ucs_status_string(status).decode())


cdef point_at(ucs_sock_addr_t *target, sockaddr_in *storage, str ip, int port):
    memset(storage, 0, sizeof(sockaddr_in))
    storage.sin_family = AF_INET
    storage.sin_port = htons(port)
    if inet_pton(AF_INET, ip.encode(), &storage.sin_addr) != 1:
        raise ValueError(ip)
    target.addr = <sockaddr *>storage
    target.addrlen = sizeof(sockaddr_in)


cdef class Request:
    cdef void *handle

    def done(self):
        cdef ucs_status_t status
        if self.handle != NULL:
            status = ucp_request_check_status(self.handle)
            if status == UCS_INPROGRESS:
                return False
            ucp_request_free(self.handle)
            self.handle = NULL
            check(status)
        return True


cdef Request track(void *handle):
    if UCS_PTR_IS_ERR(handle):
        check(UCS_PTR_STATUS(handle))
    cdef Request request = Request()
    request.handle = handle
    return request


cdef void on_error(void *status_slot, ucp_ep *ep, ucs_status_t status) noexcept:
    (<ucs_status_t *>status_slot)[0] = status


cdef class Endpoint:
    cdef ucp_ep *handle
    cdef ucs_status_t status

    def raise_if_failed(self):
        check(self.status)

    def info(self):
        cdef char *text = NULL
        cdef size_t length = 0
        cdef FILE *stream = open_memstream(&text, &length)
        ucp_ep_print_info(self.handle, stream)
        fclose(stream)
        info = text[:length].decode()
        free(text)
        return info

    def tag_send(self, const unsigned char[::1] data, uint64_t tag):
        return track(ucp_tag_send_nbx(self.handle, &data[0], data.shape[0], tag, &PLAIN))

    def stream_send(self, const unsigned char[::1] data):
        return track(ucp_stream_send_nbx(self.handle, &data[0], data.shape[0], &PLAIN))

    def stream_recv(self, unsigned char[::1] data):
        cdef size_t length = 0
        cdef ucp_request_param_t whole = PLAIN
        whole.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS
        whole.flags = UCP_STREAM_RECV_FLAG_WAITALL
        return track(ucp_stream_recv_nbx(self.handle, &data[0], data.shape[0], &length, &whole))

    def close(self):
        cdef ucp_request_param_t how = PLAIN
        if self.status != UCS_OK:
            how.op_attr_mask, how.flags = UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE
        return track(ucp_ep_close_nbx(self.handle, &how))


cdef class Worker:
    cdef ucp_worker *handle
    cdef ucp_context *context

    def __init__(self, settings=()):
        cdef ucp_config *config = NULL
        cdef ucp_params_t params
        cdef ucp_worker_params_t worker_params
        memset(&params, 0, sizeof(params))
        memset(&worker_params, 0, sizeof(worker_params))
        params.field_mask = UCP_PARAM_FIELD_FEATURES
        params.features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP
        check(ucp_config_read(NULL, NULL, &config))
        for name, value in dict(settings).items():
            check(ucp_config_modify(config, name.encode(), value.encode()))
        check(ucp_init(&params, config, &self.context))
        check(ucp_worker_create(self.context, &worker_params, &self.handle))

    def context_text(self):
        cdef char *text = NULL
        cdef size_t length = 0
        cdef FILE *stream = open_memstream(&text, &length)
        ucp_context_print_info(self.context, stream)
        fclose(stream)
        return text[:length].decode()

    def progress(self):
        return ucp_worker_progress(self.handle)

    def descriptor(self):
        cdef int descriptor = -1
        check(ucp_worker_get_efd(self.handle, &descriptor))
        return descriptor

    def arm(self):
        return ucp_worker_arm(self.handle) == UCS_OK

    def address(self):
        cdef ucp_address *address = NULL
        cdef size_t length = 0
        check(ucp_worker_get_address(self.handle, &address, &length))
        return (<char *>address)[:length]

    def cancel(self, Request request):
        if request.handle != NULL:
            ucp_request_cancel(self.handle, request.handle)

    def connect_to_worker(self, bytes address):
        cdef ucp_ep_params_t params
        memset(&params, 0, sizeof(params))
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
        params.address = <ucp_address *><char *>address
        return self.create_endpoint(&params)

    def tag_recv(self, unsigned char[::1] data, uint64_t tag):
        cdef uint64_t mask = <uint64_t>-1
        return track(ucp_tag_recv_nbx(self.handle, &data[0], data.shape[0], tag, mask, &PLAIN))

    cdef Endpoint create_endpoint(self, ucp_ep_params_t *params):
        cdef Endpoint endpoint = Endpoint()
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
        # Older ones have no error handling over TCP.
        if get_ucx_version() >= (1, 11):
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER
        params.err_handler.cb = on_error
        params.err_handler.arg = &endpoint.status
        check(ucp_ep_create(self.handle, params, &endpoint.handle))
        # UCX keeps a pointer into it.
        endpoints.append(endpoint)
        return endpoint

    def connect(self, str ip, int port):
        cdef sockaddr_in address
        cdef ucp_ep_params_t params
        memset(&params, 0, sizeof(params))
        params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER
        point_at(&params.sockaddr, &address, ip, port)
        return self.create_endpoint(&params)


endpoints = []


cdef void on_connection(ucp_conn_request *request, void *waiting) noexcept:
    (<list>waiting).append(<uintptr_t>request)


cdef class Listener:
    cdef ucp_listener *handle
    cdef Worker worker
    cdef list waiting
    cdef readonly int port

    def __init__(self, Worker worker, int port):
        cdef sockaddr_in address
        cdef ucp_listener_params_t params
        cdef ucp_listener_attr_t attributes
        self.worker = worker
        self.waiting = []
        memset(&params, 0, sizeof(params))
        params.field_mask = (
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
        )
        params.conn_handler.cb = on_connection
        params.conn_handler.arg = <void *>self.waiting
        point_at(&params.sockaddr, &address, "0.0.0.0", port)
        check(ucp_listener_create(worker.handle, &params, &self.handle))
        attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR
        check(ucp_listener_query(self.handle, &attributes))
        self.port = ntohs((<sockaddr_in *>&attributes.sockaddr).sin_port)

    def accept(self):
        cdef ucp_ep_params_t params
        accepted = []
        while self.waiting:
            memset(&params, 0, sizeof(params))
            params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST
            params.conn_request = <ucp_conn_request *><uintptr_t>self.waiting.pop(0)
            try:
                accepted.append(self.worker.create_endpoint(&params))
            except ConnectionError:
                pass
        return accepted

    def close(self):
        ucp_listener_destroy(self.handle)


from ucp._libs import low_layer

globals().update((name, getattr(low_layer, name)) for name in low_layer.__all__)
