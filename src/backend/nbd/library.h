/* libnbd, loaded when the first export is opened. */
#ifndef HEADRACE_BACKEND_NBD_LIBRARY_H
#define HEADRACE_BACKEND_NBD_LIBRARY_H

#include <libnbd.h>

#define HR_LIBNBD_CALLS(X)                                                                         \
    X(aio_connect_tcp)                                                                             \
    X(aio_connect_unix)                                                                            \
    X(aio_disconnect)                                                                              \
    X(aio_flush)                                                                                   \
    X(aio_get_direction)                                                                           \
    X(aio_get_fd)                                                                                  \
    X(aio_in_flight)                                                                               \
    X(aio_is_closed)                                                                               \
    X(aio_is_connecting)                                                                           \
    X(aio_is_dead)                                                                                 \
    X(aio_notify_read)                                                                             \
    X(aio_notify_write)                                                                            \
    X(aio_pread)                                                                                   \
    X(aio_pwrite)                                                                                  \
    X(can_flush)                                                                                   \
    X(can_fua)                                                                                     \
    X(close)                                                                                       \
    X(create)                                                                                      \
    X(get_block_size)                                                                              \
    X(get_errno)                                                                                   \
    X(get_error)                                                                                   \
    X(get_export_description)                                                                      \
    X(get_size)                                                                                    \
    X(is_read_only)                                                                                \
    X(poll)                                                                                        \
    X(set_export_name)                                                                             \
    X(set_full_info)                                                                               \
    X(set_request_structured_replies)                                                              \
    X(set_tls)                                                                                     \
    X(set_tls_certificates)                                                                        \
    X(set_tls_psk_file)                                                                            \
    X(set_tls_username)                                                                            \
    X(set_tls_verify_peer)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define HR_LIBNBD_FIELD(call) __typeof__(nbd_##call) *call;

typedef struct hr_libnbd_calls {
    HR_LIBNBD_CALLS(HR_LIBNBD_FIELD)
    /* NULL before libnbd 1.12 and 1.22 */
    int (*set_pread_initialize)(struct nbd_handle *handle, bool request);
    int (*set_tls_hostname)(struct nbd_handle *handle, const char *name);
} hr_libnbd_calls;

/* Valid once hr_libnbd_load() has succeeded. */
extern hr_libnbd_calls hr_libnbd;

/* Sets hr_last_error() on failure. A later call tries again. */
int hr_libnbd_load(void);

static inline bool hr_nbd_has_ended(struct nbd_handle *handle) {
    return hr_libnbd.aio_is_dead(handle) || hr_libnbd.aio_is_closed(handle);
}

#endif
