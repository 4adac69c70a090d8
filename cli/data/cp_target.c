#include "cli/data/cp_target.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "apps/common/signals.h"
#include "apps/common/store_name.h"
#include "tensorfile/files.h"

typedef struct new_file {
    struct new_file *next;
    char path[];
} new_file;

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, 0};
static _Atomic(hr_context *) copying;
static atomic_int caught;

static void abort_on_signal(int number) {
    atomic_store(&caught, number);
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is made for signal handlers. */
    hr_abort(atomic_load(&copying));
}

static int note_if_missing(const char *path, void *state) {
    cp_target *target = state;
    struct stat file;
    if (lstat(path, &file) == 0 || errno != ENOENT)
        return 0;
    size_t bytes = strlen(path) + 1;
    new_file *noted = allocate(1, sizeof *noted + bytes, "a file's name");
    if (!noted)
        return -ENOMEM;
    memcpy(noted->path, path, bytes);
    noted->next = target->new_files;
    target->new_files = noted;
    return 0;
}

/* With `removes`, of the noted paths only those exist that opening the store has made. */
static void forget_new_files(cp_target *target, bool removes) {
    for (new_file *noted; (noted = target->new_files);) {
        target->new_files = noted->next;
        if (removes)
            unlink(noted->path);
        free(noted);
    }
}

/* Parts of a name that are no paths, such as a stripe's unit, must not be taken for new files. */
static void keep_those_that_exist(cp_target *target) {
    for (new_file **link = &target->new_files; *link;) {
        new_file *noted = *link;
        if (access(noted->path, F_OK) == 0) {
            link = &noted->next;
        } else {
            *link = noted->next;
            free(noted);
        }
    }
}

static int create(cp_target *target, hr_context *context, uint64_t bytes) {
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.length = bytes;
    int status = store_name_each_path(target->name, note_if_missing, target);
    if (!status)
        status = hr_open(context, target->name, HR_WRITE | HR_CREATE, &options, &target->store);
    keep_those_that_exist(target);
    return status;
}

static bool is_of_fixed_size(int resize_status) {
    return resize_status == -EINVAL || resize_status == -ENOTSUP;
}

/* The copy's files may be of another group, so theirs gets only what the source gives everybody. */
static int add_to_mask(const char *path, void *mask) {
    static const int class_bits = 3;
    struct stat file;
    if (stat(path, &file) == 0 && !S_ISDIR(file.st_mode)) {
        mode_t denied = ~(file.st_mode & file.st_mode >> class_bits) & S_IRWXO;
        *(mode_t *)mask |= denied | denied << class_bits;
    }
    return 0;
}

/* Another user's file, or one on a file system with no modes, stays as it is. */
static int apply_mask(const char *path, void *mask) {
    struct stat file;
    if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_mode & *(mode_t *)mask)
        chmod(path, file.st_mode & ~*(mode_t *)mask & ALLPERMS);
    return 0;
}

static int open_privately(cp_target *target, hr_context *context, const char *source,
                          uint64_t bytes) {
    mode_t mask = 0;
    int status = store_name_each_file(source, add_to_mask, &mask);
    mode_t usual = umask(ACCESSPERMS);
    umask(usual | mask);
    if (!status &&
        (status = hr_open(context, target->name, HR_WRITE, NULL, &target->store)) == -ENOENT)
        status = create(target, context, bytes);
    umask(usual);
    return status ? status : store_name_each_path(target->name, apply_mask, &mask);
}

int cp_target_open(cp_target *target, hr_context *context, const char *name, const char *source,
                   uint64_t bytes) {
    target->name = name;
    atomic_store(&copying, context);
    signals_handle(ending_signals, abort_on_signal);
    int status = open_privately(target, context, source, bytes);
    uint64_t size = hr_store_size(target->store);
    if (status || size >= bytes ||
        !is_of_fixed_size(status = hr_store_resize(target->store, bytes)))
        return status;
    return hr_set_error(-ENOSPC,
                        "%s is too small: its size is fixed at %" PRIu64
                        " bytes, and the source has %" PRIu64,
                        name, size, bytes);
}

int cp_target_finish(cp_target *target, uint64_t bytes) {
    int status = hr_store_flush(target->store, NULL);
    if (status || hr_store_size(target->store) == bytes)
        return status;
    status = hr_store_resize(target->store, bytes);
    return is_of_fixed_size(status) ? 0 : status ? status : hr_store_flush(target->store, NULL);
}

void cp_target_end(cp_target *target, bool failed) {
    if (!target->name)
        return;
    hr_close(target->store);
    forget_new_files(target, failed);
    signals_handle(ending_signals, SIG_DFL);
    if (atomic_load(&caught))
        raise(atomic_load(&caught));
}
