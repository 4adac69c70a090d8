/* media.h for a build without the driver. */
#include "queue/nvme/media.h"

const char *media_name(uint32_t index, bool peer_to_peer) {
    (void)index, (void)peer_to_peer;
    skip_because("the build has no NVMe driver\n");
    return "";
}

hr_store *media_open(hr_context *context, const char *name, unsigned flags,
                     const hr_store_options *options) {
    (void)context, (void)flags, (void)options;
    fail_msg("cannot open %s", name);
    return NULL;
}

void media_write(const char *name, uint64_t offset, const void *data, size_t bytes) {
    (void)offset, (void)data, (void)bytes;
    fail_msg("cannot write %s", name);
}

void media_read(const char *name, uint64_t offset, void *data, size_t bytes) {
    media_write(name, offset, data, bytes);
}
