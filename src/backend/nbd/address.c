/* libnbd has a parser too, but it passes over a misspelt TLS parameter, and quotes what it rejects.
 */
#include "backend/nbd/address.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "headrace/headrace.h"

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    DEFAULT_RECONNECT_MS = 3000,
    LONGEST_MS = 24 * 60 * 60 * 1000
};

int hr_nbd_decode(const char *text, size_t length, char *to, size_t size) {
    const char *end = text + length;
    for (size_t used = 0; used < size; ++used) {
        if (text == end) {
            to[used] = '\0';
            return 0;
        }
        to[used] = *text++;
        if (to[used] != '%')
            continue;
        bool hex =
            end - text >= 2 && isxdigit((unsigned char)text[0]) && isxdigit((unsigned char)text[1]);
        if (!hex || !(to[used] = (char)strtol((char[]){text[0], text[1], 0}, NULL, 16)))
            return -EINVAL;
        text += 2;
    }
    return -ENAMETOOLONG;
}

/* `what` names the text in an error. */
static int decode(const char *text, char *to, size_t size, const char *what) {
    int status = hr_nbd_decode(text, strlen(text), to, size);
    if (status == -EINVAL)
        return hr_set_error(status, "%s has a bad %% escape; write %% itself as %%25", what);
    return status ? hr_set_error(status, "%s is longer than %zu bytes", what, size - 1) : 0;
}

static bool read_number(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *value) {
    *value = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")] && *value >= minimum && *value <= maximum;
}

static bool read_switch(const char *text, bool *value) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (size_t i = 0; i < sizeof words / sizeof *words; ++i)
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    return false;
}

/* Has a text, a switch or a time. */
typedef struct parameter {
    const char *name;
    char *text;
    size_t size;
    bool *is_on;
    uint64_t *time;
    uint64_t min_ms;
} parameter;

static int read_value(const parameter *key, const char *value) {
    if (!value || !*value)
        return hr_set_error(-EINVAL, "%s needs a value", key->name);
    if (key->text)
        return decode(value, key->text, key->size, key->name);
    if (key->is_on)
        return read_switch(value, key->is_on)
                   ? 0
                   : hr_set_error(-EINVAL, "%s takes true or false", key->name);
    if (!read_number(value, key->min_ms, LONGEST_MS, key->time))
        return hr_set_error(-EINVAL, "%s takes whole milliseconds, from %d up to a day", key->name,
                            (int)key->min_ms);
    *key->time *= HR_MILLISECOND;
    return 0;
}

/* Reads the `number`th NAME=VALUE. `seen` has a bit for each name that has been given. */
static int read_parameter(char *text, int number, hr_nbd_address *address, uint32_t *seen) {
    const parameter keys[] = {
        {"socket", .text = address->socket, .size = sizeof address->socket},
        {"tls-psk-file", .text = address->key_file, .size = sizeof address->key_file},
        {"tls-certificates", .text = address->certificates, .size = sizeof address->certificates},
        {"tls-hostname", .text = address->tls_hostname, .size = sizeof address->tls_hostname},
        {"tls-verify-peer", .is_on = &address->verify_peer},
        {"x-timeout-ms", .time = &address->timeout, .min_ms = 1},
        {"x-reconnect-ms", .time = &address->reconnect_time},
        {"x-write-through", .is_on = &address->write_through},
    };
    const char *name = strsep(&text, "=");
    for (size_t i = 0; i < sizeof keys / sizeof *keys; ++i) {
        if (strcmp(keys[i].name, name) != 0)
            continue;
        if (*seen & 1U << i)
            return hr_set_error(-EINVAL, "%s is given twice", name);
        if (!address->tls && strncmp(name, "tls-", strlen("tls-")) == 0)
            return hr_set_error(-EINVAL, "%s would do nothing: only nbds and nbds+unix encrypt",
                                name);
        *seen |= 1U << i;
        return read_value(&keys[i], text);
    }
    hr_set_error(-EINVAL, "parameter %d is unknown; there are", number);
    for (size_t i = 0; i < sizeof keys / sizeof *keys; ++i)
        hr_set_error(-EINVAL, "%s%s %s", hr_last_error(), i ? "," : "", keys[i].name);
    return -EINVAL;
}

/* Reads "HOST", "[IPv6]", and either with ":PORT". */
static int read_host(char *text, hr_nbd_address *address) {
    bool bracketed = *text == '[';
    text += bracketed;
    const char *host = strsep(&text, bracketed ? "]" : ":");
    if (bracketed && (!text || (*text && *text != ':')))
        return hr_set_error(-EINVAL, "an IPv6 address is written as [ADDRESS] or [ADDRESS]:PORT");
    if (bracketed && *text)
        ++text;
    uint64_t port = 0;
    if (!read_number(text && *text ? text : "10809", 1, UINT16_MAX, &port))
        return hr_set_error(-EINVAL, "the port is not a number from 1 to 65535");
    snprintf(address->port, sizeof address->port, "%u", (uint16_t)port);
    return decode(*host ? host : "localhost", address->host, sizeof address->host, "the host");
}

/* A reconnection must find the same file after the program has changed its folder. */
static void make_absolute(char *path, size_t size) {
    char full[PATH_MAX];
    if (!*path || *path == '/' || !getcwd(full, sizeof full) ||
        strlen(full) + 1 + strlen(path) >= size)
        return;
    stpcpy(stpcpy(full + strlen(full), "/"), path);
    memcpy(path, full, strlen(full) + 1);
}

static int check_parts(const hr_nbd_address *address, bool local, const char *host) {
    if (local && (*host || !*address->socket))
        return hr_set_error(-EINVAL, "a Unix socket is named as nbd+unix:///EXPORT?socket=PATH");
    if (!local && *address->socket)
        return hr_set_error(-EINVAL, "socket needs the scheme nbd+unix or nbds+unix");
    const char *slash = strrchr(address->socket, '/');
    if (strlen(slash ? slash + 1 : address->socket) >= HR_NBD_SOCKET_BYTES)
        return hr_set_error(-ENAMETOOLONG, "a socket's name in its folder has at most %d bytes",
                            HR_NBD_SOCKET_BYTES - 1);
    if (*address->key_file && *address->certificates)
        return hr_set_error(-EINVAL, "tls-psk-file and tls-certificates exclude each other");
    return 0;
}

static int read_uri(char *rest, hr_nbd_address *address) {
    const char *scheme = strsep(&rest, ":");
    rest += strlen("//");
    address->tls = strncmp(scheme, "nbds", strlen("nbds")) == 0;
    const char *transport = scheme + strlen("nbd") + address->tls;
    bool local = strcmp(transport, "+unix") == 0;
    if (*transport && !local)
        return hr_set_error(-EPROTONOSUPPORT,
                            "the scheme %s is not one of nbd, nbds, nbd+unix and nbds+unix",
                            scheme);
    char *export = strsep(&rest, "?");
    char *authority = strsep(&export, "/");
    char *host = strrchr(authority, '@');
    if (host)
        *host++ = '\0';
    if (host && strchr(authority, ':'))
        return hr_set_error(-EINVAL, "it must not hold a password or key: write USER:KEY in a "
                                     "file, and name that with tls-psk-file");
    int status = host ? decode(authority, address->user, sizeof address->user, "the user") : 0;
    host = host ? host : authority;
    if (!status && export)
        status = decode(export, address->export_name, sizeof address->export_name, "the export");
    uint32_t seen = 0;
    for (int number = 1; rest && !status; ++number) {
        char *setting = strsep(&rest, "&;");
        status = *setting ? read_parameter(setting, number, address, &seen) : 0;
    }
    if (status || (status = check_parts(address, local, host)))
        return status;
    snprintf(address->shown, sizeof address->shown, "%.9s://%.100s%s%.100s%s%.280s", scheme, host,
             export ? "/" : "", export ? export : "", local ? "?socket=" : "", address->socket);
    return local ? 0 : read_host(host, address);
}

int hr_nbd_parse(const char *uri, hr_nbd_address *address) {
    *address = (hr_nbd_address){.verify_peer = true,
                                .timeout = (uint64_t)DEFAULT_TIMEOUT_MS * HR_MILLISECOND,
                                .reconnect_time = (uint64_t)DEFAULT_RECONNECT_MS * HR_MILLISECOND};
    char *copy = strdup(uri);
    if (!copy)
        return hr_set_error(-ENOMEM, "no memory for an NBD URI");
    int status = read_uri(copy, address);
    free(copy);
    if (status)
        return hr_set_error(status, "the NBD URI is not valid: %s", hr_last_error());
    make_absolute(address->socket, sizeof address->socket);
    make_absolute(address->key_file, sizeof address->key_file);
    make_absolute(address->certificates, sizeof address->certificates);
    return 0;
}
