/* The lock is on one byte of /dev/zero: every user may lock that, nobody can remove it, and nothing
 * is left behind by a crash. */
#include "backend/nbd/writer_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/nbd/identity.h"

uint64_t hr_nbd_place(const hr_nbd_address *address, int socket) {
    char text[PATH_MAX];
    const char *server = *address->socket ? address->socket : address->host;
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    if (*address->socket ? realpath(address->socket, text) != NULL
                         : getpeername(socket, (struct sockaddr *)&peer, &length) == 0 &&
                               getnameinfo((struct sockaddr *)&peer, length, text, sizeof text,
                                           NULL, 0, NI_NUMERICHOST) == 0)
        server = strcmp(text, "::1") == 0 ? "127.0.0.1" : text;
    return hr_nbd_hash(hr_nbd_hash(hr_nbd_hash(0, server), address->port), address->export_name);
}

int hr_nbd_lock(uint64_t place, bool shares) {
    int descriptor = open("/dev/zero", O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return -ENOLCK;
    struct flock byte = {
        .l_type = shares ? F_RDLCK : F_WRLCK, .l_start = (off_t)(place >> 2), .l_len = 1};
    if (fcntl(descriptor, F_OFD_SETLK, &byte) == 0)
        return descriptor;
    int status = errno == EAGAIN || errno == EACCES ? -EBUSY : -ENOLCK;
    close(descriptor);
    return status;
}

void hr_nbd_unlock(int descriptor) {
    if (descriptor < 0)
        return;
    /* Closing would not do while a forked child holds the descriptor. */
    fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(descriptor);
}
