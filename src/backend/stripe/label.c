#include "backend/stripe/label.h"

#include <assert.h>
#include <errno.h>
#include <semaphore.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "backend/file/file.h"

enum {
    MAGIC_BYTES = 16,
    VERSION = 1
};

static const char MAGIC[MAGIC_BYTES + 1] = "\x89headrace-stripe";
static const char zeros[HR_BLOCK_BYTES];

typedef struct record {
    char magic[MAGIC_BYTES];
    uint64_t version;
    hr_stripe_label label;
    uint64_t checksum;
} record;

static_assert(sizeof(record) == 120, "the label's layout is stored");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "labels are little-endian");

/* FNV-1a */
static uint64_t checksum_of(const record *stored) {
    static const uint64_t basis = 0xCBF29CE484222325;
    static const uint64_t prime = 0x100000001B3;
    uint64_t hash = basis;
    for (size_t i = 0; i < offsetof(record, checksum); ++i)
        hash = (hash ^ ((const uint8_t *)stored)[i]) * prime;
    return hash;
}

bool hr_stripe_is_file(hr_backend *member) {
    struct stat file;
    int descriptor = hr_innermost_layer(member)->descriptor;
    return descriptor >= 0 && fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode);
}

/* ---- Reading -------------------------------------------------------------------------------- */

typedef struct remote_read {
    hr_io io;
    sem_t ended;
    int status;
} remote_read;

static void end_remote_read(hr_io *io, int status) {
    remote_read *reading = (remote_read *)io;
    reading->status = status;
    sem_post(&reading->ended);
}

/* An export needs no executor, and has a deadline of its own. */
static int read_export(hr_backend *export, uint64_t offset, record *stored) {
    remote_read reading = {.io = {.kind = HR_IO_READ,
                                  .bytes = sizeof *stored,
                                  .offset = offset,
                                  .buffer = stored,
                                  .done = end_remote_read}};
    sem_init(&reading.ended, 0, 0);
    export->operations->start(export, &reading.io, NULL);
    while (sem_wait(&reading.ended) != 0)
        continue;
    sem_destroy(&reading.ended);
    return reading.status;
}

int hr_stripe_label_read(hr_backend *member, hr_stripe_label *label) {
    hr_backend *store = hr_innermost_layer(member);
    if (!store->bytes || store->bytes % HR_BLOCK_BYTES)
        return 0;
    uint64_t offset = store->bytes - HR_BLOCK_BYTES;
    record stored = {0};
    int status = 0;
    /* A labelled file may also be reached through a loop device or an NBD server. */
    if (store->path == HR_PATH_NBD)
        status = read_export(store, offset, &stored);
    else if (store->descriptor >= 0 &&
             pread(store->descriptor, &stored, sizeof stored, (off_t)offset) < 0)
        status = -errno;
    if (status)
        return hr_set_error(status, "cannot read its last block: %s", strerror(-status));
    if (memcmp(stored.magic, MAGIC, MAGIC_BYTES) != 0)
        return 0;
    if (stored.version > VERSION)
        return hr_set_error(-ENOTSUP, "its label needs a newer Headrace");
    if (stored.checksum != checksum_of(&stored))
        return hr_set_error(-EBADMSG, "its label is damaged");
    *label = stored.label;
    /* Otherwise it is data: the stripe holds a copy of another stripe's member. */
    return label->data_bytes <= offset && offset - label->data_bytes < HR_BLOCK_BYTES;
}

/* ---- Writing -------------------------------------------------------------------------------- */

static int write_durably(int descriptor, const void *data, size_t bytes, uint64_t offset) {
    int error = -hr_write_all(descriptor, data, bytes, offset);
    if (!error && fdatasync(descriptor) != 0)
        error = errno;
    return error ? hr_set_error(-error, "cannot write a stripe's label: %s", strerror(error)) : 0;
}

int hr_stripe_label_write(hr_backend *member, const hr_stripe_label *label, bool has_label) {
    int descriptor = hr_innermost_layer(member)->descriptor;
    uint64_t old_bytes = member->bytes;
    uint64_t offset = roundup(label->data_bytes, HR_BLOCK_BYTES);
    bool grows = offset + HR_BLOCK_BYTES > old_bytes;
    record stored = {.version = VERSION, .label = *label};
    memcpy(stored.magic, MAGIC, MAGIC_BYTES);
    stored.checksum = checksum_of(&stored);
    /* Neither data that is cut off nor the old label may show when the member grows later. */
    size_t padding = grows ? 0 : offset - label->data_bytes;
    char tail[2 * HR_BLOCK_BYTES] = {0};
    memcpy(tail + padding, &stored, sizeof stored);
    int status = write_durably(descriptor, tail, padding + HR_BLOCK_BYTES, offset - padding);
    if (!status)
        status = hr_resize_layer(member, offset + HR_BLOCK_BYTES);
    if (status && grows)
        hr_file_set_length(descriptor, "a stripe's member", old_bytes);
    if (status || !grows || !has_label)
        return status;
    return write_durably(descriptor, zeros, sizeof zeros, old_bytes - HR_BLOCK_BYTES);
}
