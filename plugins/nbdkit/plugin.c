/* An nbdkit plugin that serves a volume, or any other store, as a block device (docs/nbd.md).
 *
 * All clients share one store, in a CPU context. The first client opens it: only then has nbdkit
 * forked, which a context does not survive, and only then does it tell whether -r was given. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <nbdkit-plugin.h>

#include "requests.h"

enum {
    DEFAULT_CACHE_BYTES = 64 << 20
};

static const char *name;
static hr_options options = HR_OPTIONS_INIT;
static bool trusts_network;
static int folder = -1; /* in which nbdkit was started */

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static disk served;
static bool writable;

/* Turns a status into a callback's result. */
static int report(int status) {
    if (!status)
        return 0;
    nbdkit_error("%s", hr_last_error());
    /* The protocol has few errors, and nbdkit would call the others a bad request. */
    bool known = status == -ENOSPC || status == -EDQUOT || status == -EROFS || status == -ENOMEM;
    nbdkit_set_error(known ? -status : EIO);
    return -1;
}

static int configure(const char *key, const char *value) {
    if (strcmp(key, "store") == 0) {
        if (name)
            return report(hr_set_error(-EINVAL, "only one store can be served"));
        name = value;
        return 0;
    }
    if (strcmp(key, "cache") == 0)
        return report(hr_parse_size(value, &options.cache_bytes));
    if (strcmp(key, "threads") == 0)
        return nbdkit_parse_uint32_t(key, value, &options.engine_threads);
    if (strcmp(key, "timeout-ms") == 0)
        return nbdkit_parse_uint32_t(key, value, &options.timeout_ms);
    if (strcmp(key, "trust-network") == 0) {
        int answer = nbdkit_parse_bool(value);
        trusts_network = answer > 0;
        return answer < 0 ? -1 : 0;
    }
    return report(hr_set_error(
        -EINVAL,
        "unknown parameter '%s'; there are store, cache, threads, timeout-ms and trust-network",
        key));
}

static int complete_configuration(void) {
    options.device = HR_DEVICE_CPU;
    options.cache_bytes = options.cache_bytes ? options.cache_bytes : DEFAULT_CACHE_BYTES;
    return name ? 0 : report(hr_set_error(-EINVAL, "name a store, such as vol:POOL#NAME"));
}

static int close_store(void) {
    int status = hr_destroy(served.context);
    served = (disk){0};
    return report(status);
}

static int open_store(bool for_writing) {
    int status = hr_create(&options, &served.context);
    if (!status)
        status =
            hr_open(served.context, name, for_writing ? HR_WRITE : HR_READ, NULL, &served.store);
    if (for_writing && (status == -EROFS || status == -EACCES || status == -EBUSY))
        hr_set_error(status, "%s (nbdkit -r serves a store read-only)", hr_last_error());
    if (report(status)) {
        close_store();
        return -1;
    }
    writable = for_writing;
    nbdkit_debug("%s", hr_store_explain(served.store));
    return 0;
}

/* A trial, while an error can still reach the terminal and the exit status. */
static int get_ready(void) {
    if ((folder = open(".", O_PATH | O_CLOEXEC)) < 0)
        return report(hr_set_error(-errno, "cannot open the current folder: %s", strerror(errno)));
    return open_store(false) ? -1 : close_store();
}

/* A daemon moves to /, and a store's name may hold any number of relative paths. */
static int after_fork(void) {
    if (fchdir(folder) == 0)
        return 0;
    return report(hr_set_error(-errno, "cannot return to the first folder: %s", strerror(errno)));
}

static void unload(void) {
    close_store();
    if (folder >= 0)
        close(folder);
}

static bool client_is_local(void) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_storage room;
    } peer = {0};
    socklen_t length = sizeof peer;
    /* With nbdkit -s, the client is at the other end of a pipe. */
    if (nbdkit_peer_name(&peer.any, &length) != 0)
        return errno == ENOTSOCK;
    if (peer.any.sa_family == AF_INET)
        return ntohl(peer.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (peer.any.sa_family != AF_INET6)
        return peer.any.sa_family == AF_UNIX;
    const struct in6_addr *host = &peer.v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) &&
            host->s6_addr[sizeof *host - sizeof peer.v4.sin_addr] == IN_LOOPBACKNET);
}

static void *admit_client(int read_only) {
    /* Unless it is told otherwise, nbdkit listens on every address and asks for no credentials. */
    if (!trusts_network && nbdkit_is_tls() != 1 && !client_is_local()) {
        report(hr_set_error(-EACCES, "a client on another host must use TLS, unless "
                                     "trust-network=true is given"));
        return NULL;
    }
    pthread_mutex_lock(&opening);
    int result = served.store ? 0 : open_store(!read_only);
    pthread_mutex_unlock(&opening);
    return result ? NULL : NBDKIT_HANDLE_NOT_NEEDED;
}

static int64_t get_size(void *client) {
    (void)client;
    return (int64_t)hr_store_size(served.store);
}

static int can_write(void *client) {
    (void)client;
    return writable;
}

/* Any client's flush covers every client's writes. */
static int can_multi_conn(void *client) {
    (void)client;
    return 1;
}

/* nbdkit then follows a forced write with a flush. */
static int can_fua(void *client) {
    (void)client;
    return NBDKIT_FUA_EMULATE;
}

static int read_range(void *client, void *buffer, uint32_t bytes, uint64_t offset, uint32_t flags) {
    (void)client, (void)flags;
    return report(disk_read(&served, offset, bytes, buffer));
}

static int write_range(void *client, const void *buffer, uint32_t bytes, uint64_t offset,
                       uint32_t flags) {
    (void)client, (void)flags;
    return report(disk_write(&served, offset, bytes, buffer));
}

static int flush(void *client, uint32_t flags) {
    (void)client, (void)flags;
    return writable ? report(hr_store_flush(served.store, NULL)) : 0;
}

/* Many clients leave without a flush, and what they wrote should not stay in this process alone. */
static void dismiss_client(void *client) {
    flush(client, 0);
}

static int zero_range(void *client, uint32_t bytes, uint64_t offset, uint32_t flags) {
    (void)client;
    return report(disk_zero(&served, offset, bytes, flags & NBDKIT_FLAG_MAY_TRIM));
}

static struct nbdkit_plugin plugin = {
    .name = "headrace",
    .longname = "Headrace volumes and stores",
    .version = HR_VERSION,
    .magic_config_key = "store",
    .config_help = "store=NAME     (required) vol:POOL#NAME, or any other store.\n"
                   "cache=SIZE     The cache for small requests. Default: 64MiB.\n"
                   "threads=N      The most threads that drive the store.\n"
                   "timeout-ms=N   How long the store may take to answer. Default: 30000.\n"
                   "trust-network=true\n"
                   "               Admit clients on other hosts without TLS.",
    .config = configure,
    .config_complete = complete_configuration,
    .get_ready = get_ready,
    .after_fork = after_fork,
    .unload = unload,
    .open = admit_client,
    .close = dismiss_client,
    .get_size = get_size,
    .can_write = can_write,
    .can_multi_conn = can_multi_conn,
    .can_fua = can_fua,
    .pread = read_range,
    .pwrite = write_range,
    .flush = flush,
    .zero = zero_range,
};

/* The macro below defines it with no declaration. */
__attribute__((visibility("default"))) struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
