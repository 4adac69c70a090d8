/* The kind of store that a name stands for (docs/stores.md). All that looks at a name asks here,
 * so that no command takes for a file what the library opens as something else. */
#ifndef HEADRACE_BASE_STORE_KIND_H
#define HEADRACE_BASE_STORE_KIND_H

#include <string.h>
#include <unistd.h>

typedef enum hr_store_kind {
    HR_KIND_PATH, /* a file or a block device */
    HR_KIND_SIMULATED,
    HR_KIND_STRIPED,
    HR_KIND_VOLUME,
    HR_KIND_NVME,
    HR_KIND_NBD,        /* also with a transport that is refused, so that no secret is quoted */
    HR_KIND_UNSUPPORTED /* any other "scheme://", unless a file has that name */
} hr_store_kind;

/* Unless `rest` is NULL, it gets what follows the prefix or the "://", or the whole of a path. */
static inline hr_store_kind hr_store_kind_of(const char *name, const char **rest) {
    static const struct {
        const char *prefix;
        hr_store_kind kind;
    } known[] = {{"sim:", HR_KIND_SIMULATED},
                 {"stripe:", HR_KIND_STRIPED},
                 {"vol:", HR_KIND_VOLUME},
                 {"nvme://", HR_KIND_NVME}};
    static const char separator[] = "://";
    static const char in_nbd_scheme[] = "abcdefghijklmnopqrstuvwxyz+";
    static const char in_scheme[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-";
    const char *unwanted = NULL;
    rest = rest ? rest : &unwanted;
    *rest = name;
    for (size_t i = 0; i < sizeof known / sizeof *known; ++i)
        if (strncmp(name, known[i].prefix, strlen(known[i].prefix)) == 0) {
            *rest = name + strlen(known[i].prefix);
            return known[i].kind;
        }
    size_t scheme = strspn(name, in_scheme);
    if (!scheme || strncmp(name + scheme, separator, strlen(separator)) != 0)
        return HR_KIND_PATH;
    int is_nbd = strncmp(name, "nbd", strlen("nbd")) == 0 && strspn(name, in_nbd_scheme) == scheme;
    if (!is_nbd && access(name, F_OK) == 0)
        return HR_KIND_PATH;
    *rest = name + scheme + strlen(separator);
    return is_nbd ? HR_KIND_NBD : HR_KIND_UNSUPPORTED;
}

#endif
