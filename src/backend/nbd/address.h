/* What an NBD URI says. docs/nbd.md lists the parameters. */
#ifndef HEADRACE_BACKEND_NBD_ADDRESS_H
#define HEADRACE_BACKEND_NBD_ADDRESS_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/un.h>

enum {
    HR_NBD_WORD_BYTES = 256,
    HR_NBD_SOCKET_BYTES = sizeof((struct sockaddr_un){0}.sun_path),
    HR_NBD_EXPORT_BYTES = 4096 + 1, /* the protocol's limit */
    HR_NBD_SHOWN_BYTES = 512
};

/* Holds no pointer, so that it can be copied. What was not given is "". */
typedef struct hr_nbd_address {
    bool tls;
    bool verify_peer;
    bool write_through;
    uint64_t timeout; /* These two are in nanoseconds. */
    uint64_t reconnect_time;
    char host[HR_NBD_WORD_BYTES];
    char port[sizeof "65535"];
    char user[HR_NBD_WORD_BYTES];
    char tls_hostname[HR_NBD_WORD_BYTES];
    char export_name[HR_NBD_EXPORT_BYTES];
    char socket[PATH_MAX];
    char key_file[PATH_MAX];
    char certificates[PATH_MAX];
    /* For messages: the URI without its user, and with no parameter but the socket. */
    char shown[HR_NBD_SHOWN_BYTES];
} hr_nbd_address;

/* Undoes the percent-encoding of `length` bytes. Returns -EINVAL or -ENAMETOOLONG, and no message.
 */
int hr_nbd_decode(const char *text, size_t length, char *to, size_t size);

/* Sets hr_last_error() on failure, and quotes no part of the URI that could be a key. */
int hr_nbd_parse(const char *uri, hr_nbd_address *address);

#endif
