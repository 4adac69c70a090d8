#include "backend/nbd/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

hr_libnbd_calls hr_libnbd;

static bool find(void *library, const char *name, void *field) {
    void *address = dlsym(library, name);
    memcpy(field, (const void *)&address, sizeof address);
    return address != NULL;
}

static int load(void) {
#define ENTRY(call) {"nbd_" #call, (void *)&hr_libnbd.call},
    static const struct {
        const char *name;
        void *field;
    } required[] = {HR_LIBNBD_CALLS(ENTRY)};
    const char *chosen = secure_getenv("HEADRACE_LIBNBD");
    const char *file = chosen && *chosen ? chosen : "libnbd.so.0";
    /* It is never unloaded, since it has destructors for the threads that have used it. */
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hr_set_error(-EPROTONOSUPPORT, "NBD exports need libnbd (the package libnbd0): %s",
                            dlerror());
    for (size_t i = 0; i < sizeof required / sizeof *required; ++i)
        if (!find(library, required[i].name, required[i].field))
            return hr_set_error(-EPROTONOSUPPORT,
                                "NBD exports need libnbd 1.4 or later, and %s has no %s()", file,
                                required[i].name);
    find(library, "nbd_set_pread_initialize", (void *)&hr_libnbd.set_pread_initialize);
    find(library, "nbd_set_tls_hostname", (void *)&hr_libnbd.set_tls_hostname);
    return 0;
}

int hr_libnbd_load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    int status = loaded ? 0 : load();
    loaded = !status;
    pthread_mutex_unlock(&lock);
    return status;
}
