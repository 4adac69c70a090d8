/* The commonest calls on rows, with their arguments in one block. ctypes spends about as long on
 * each argument that it converts as struct.pack() does on them all. */
#include <string.h>

#include "native.h"

/* As python/headrace/_short_path.py packs them. */
typedef struct arguments {
    const void *ids;
    void *rows;
    void *stream;
    uint64_t count;
    uint64_t id_flags;
} arguments;

static arguments unpack(const char *packed) {
    arguments call;
    memcpy(&call, packed, sizeof call);
    return call;
}

int native_gather_packed(native_store *store, const char *packed) {
    arguments call = unpack(packed);
    return native_gather(store, call.ids, call.count, (unsigned)call.id_flags, call.rows,
                         call.stream);
}

int native_scatter_packed(native_store *store, const char *packed) {
    arguments call = unpack(packed);
    return native_scatter(store, call.ids, call.count, (unsigned)call.id_flags, call.rows,
                          call.stream);
}
