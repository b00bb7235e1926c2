# cython: language_level=3
"""Sends a message to another process on this host, through UCX's shared memory."""

cdef extern from "<ucp/api/ucp.h>":
    ctypedef int ucs_status_t
    ctypedef void *ucp_context_h
    ctypedef void *ucp_worker_h
    ctypedef void *ucp_ep_h
    ctypedef struct ucp_config_t
    ctypedef struct ucp_address_t
    ctypedef struct ucp_params_t:
        size_t field_mask, features
    ctypedef struct ucp_worker_params_t:
        size_t field_mask
    ctypedef struct ucp_ep_params_t:
        size_t field_mask
        const ucp_address_t *address
    ctypedef struct ucp_request_param_t:
        unsigned op_attr_mask
    enum:
        UCS_OK, UCS_INPROGRESS
        UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS

    bint UCS_PTR_IS_PTR(void *)
    ucs_status_t UCS_PTR_STATUS(void *)
    const char *ucs_status_string(ucs_status_t)
    const char *ucp_get_version_string()
    ucs_status_t ucp_config_read(const char *, const char *, ucp_config_t **)
    ucs_status_t ucp_config_modify(ucp_config_t *, const char *, const char *)
    void ucp_config_release(ucp_config_t *)
    ucs_status_t ucp_init(const ucp_params_t *, const ucp_config_t *, ucp_context_h *)
    ucs_status_t ucp_worker_create(ucp_context_h, const ucp_worker_params_t *, ucp_worker_h *)
    ucs_status_t ucp_worker_get_address(ucp_worker_h, ucp_address_t **, size_t *)
    unsigned ucp_worker_progress(ucp_worker_h)
    ucs_status_t ucp_ep_create(ucp_worker_h, const ucp_ep_params_t *, ucp_ep_h *)
    void *ucp_tag_send_nbx(ucp_ep_h, const void *, size_t, size_t, ucp_request_param_t *)
    void *ucp_tag_recv_nbx(ucp_worker_h, void *, size_t, size_t, size_t, ucp_request_param_t *)
    ucs_status_t ucp_request_check_status(void *)
    void ucp_request_free(void *)


def ucx_version():
    return ucp_get_version_string().decode()


cdef succeed(ucs_status_t status):
    if status != UCS_OK:
        raise OSError("UCX: " + ucs_status_string(status).decode())


cdef class Mailbox:
    cdef ucp_worker_h worker
    cdef readonly bytes address
    # Cython zeroes these, which UCX reads as "no option is set".
    cdef ucp_params_t context_options
    cdef ucp_worker_params_t worker_options
    cdef ucp_ep_params_t peer_options
    cdef ucp_request_param_t request_options

    def __init__(self):
        cdef ucp_config_t *config = NULL
        cdef ucp_context_h context = NULL
        cdef ucp_address_t *address = NULL
        cdef size_t length = 0
        succeed(ucp_config_read(NULL, NULL, &config))
        # Without this, UCX opens a port on every interface.
        succeed(ucp_config_modify(config, "TLS", "mm"))
        self.context_options.field_mask = UCP_PARAM_FIELD_FEATURES
        self.context_options.features = UCP_FEATURE_TAG
        succeed(ucp_init(&self.context_options, config, &context))
        ucp_config_release(config)
        succeed(ucp_worker_create(context, &self.worker_options, &self.worker))
        succeed(ucp_worker_get_address(self.worker, &address, &length))
        self.address = (<char *>address)[:length]

    cdef wait(self, void *request):
        if not UCS_PTR_IS_PTR(request):
            return succeed(UCS_PTR_STATUS(request))
        while ucp_request_check_status(request) == UCS_INPROGRESS:
            ucp_worker_progress(self.worker)
        cdef ucs_status_t status = ucp_request_check_status(request)
        ucp_request_free(request)
        succeed(status)

    def send(self, bytes address, bytes message):
        cdef ucp_ep_h peer = NULL
        self.peer_options.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
        self.peer_options.address = <ucp_address_t *><char *>address
        succeed(ucp_ep_create(self.worker, &self.peer_options, &peer))
        self.wait(ucp_tag_send_nbx(peer, <char *>message, len(message), 0, &self.request_options))

    def receive(self, size_t size):
        cdef bytearray message = bytearray(size)
        self.wait(ucp_tag_recv_nbx(self.worker, <char *>message, size, 0, 0, &self.request_options))
        return bytes(message)
