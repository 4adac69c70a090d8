#include "table.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../check.h"

enum {
    GENERATED_BYTES = 256 << 20,
    PIECE_WORDS = 1 << 17
};

static void check_call(bool failed, const char *action, const char *path) {
    if (failed)
        hr_set_error(-EIO, "cannot %s %s: %s", action, path, strerror(errno));
    fail_if(failed, hr_last_error());
}

/* Marsaglia's xorshift64. */
uint64_t next_random(void) {
    static uint64_t state = 88172645463325252ULL;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

static void generate(struct table *table) {
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder)
        folder = "/var/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/headrace-demo-XXXXXX", folder);
    table->descriptor = mkstemp(path);
    check_call(table->descriptor < 0 || unlink(path), "create a table in", folder);
    snprintf(table->name, sizeof table->name, "/proc/self/fd/%d", table->descriptor);

    FILE *stream = fopen(table->name, "wb");
    check_call(!stream, "write a table in", folder);
    static uint64_t piece[PIECE_WORDS];
    for (size_t done = 0; done < GENERATED_BYTES; done += sizeof piece) {
        for (size_t i = 0; i < PIECE_WORDS; i++)
            piece[i] = next_random();
        check_call(fwrite(piece, sizeof piece, 1, stream) != 1, "write a table in", folder);
    }
    check_call(fclose(stream) || fsync(table->descriptor), "write a table in", folder);
    table->bytes = GENERATED_BYTES;
}

static void open_existing(struct table *table, const char *path) {
    /* An absolute path cannot be taken for another kind of store name, such as "sim:". */
    struct stat status;
    check_call(!realpath(path, table->name), "open", path);
    check_call(stat(table->name, &status) != 0, "open", path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        check(hr_set_error(-EINVAL, "%s is not a file or a block device", path));
    table->descriptor = open(table->name, O_RDONLY);
    check_call(table->descriptor < 0, "open", path);
    off_t end = lseek(table->descriptor, 0, SEEK_END);
    check_call(end < 0, "find the size of", path);
    if (end == 0)
        check(hr_set_error(-EINVAL, "%s is empty", path));
    table->bytes = (uint64_t)end;
}

void table_open(struct table *table, const char *path) {
    if (path)
        open_existing(table, path);
    else
        generate(table);
}

void table_read(const struct table *table, uint64_t offset, uint32_t bytes, void *to) {
    ssize_t done = pread(table->descriptor, to, bytes, (off_t)offset);
    check_call(done < 0, "read", table->name);
    if (done != (ssize_t)bytes)
        check(hr_set_error(-ENODATA, "%s has become shorter", table->name));
}

void table_evict(const struct table *table) {
    posix_fadvise(table->descriptor, 0, 0, POSIX_FADV_DONTNEED);
}
