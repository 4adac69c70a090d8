#include "backend/file/snapshot/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/file/file.h"
#include "backend/file/permissions.h"

enum {
    DECIMAL = 10,
    READ_TO_SEARCH_SHIFT = 2
};

hr_log_name hr_log_name_of(uint64_t number) {
    hr_log_name name;
    snprintf(name.text, sizeof name.text, "%08" PRIu64 ".log", number);
    return name;
}

static int open_descriptor(hr_log_folder *folder) {
    int descriptor = hr_open_private(folder->path, O_RDONLY | O_DIRECTORY, 0);
    folder->descriptor = descriptor < 0 ? -1 : descriptor;
    return descriptor < 0 ? -descriptor : 0;
}

int hr_log_folder_open(hr_log_folder *folder, const char *file) {
    snprintf(folder->file, sizeof folder->file, "%s", file);
    snprintf(folder->path, sizeof folder->path, "%s.snapshots", file);
    folder->descriptor = -1;
    /* Looking first needs no descriptor, of which the process may have none to spare. */
    int error = access(folder->path, F_OK) ? errno : open_descriptor(folder);
    bool absent = error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG;
    return error && !absent ? hr_file_error(error, "open", folder->path) : 0;
}

/* One that is there already may be from a process that was killed before it had synced it. */
int hr_log_folder_make(hr_log_folder *folder) {
    struct stat file;
    int error = stat(folder->file, &file) ? errno : 0;
    if (!error && folder->descriptor < 0) {
        mode_t readers = file.st_mode & (S_IRGRP | S_IROTH);
        mode_t mode = S_IRWXU | (file.st_mode & DEFFILEMODE) | readers >> READ_TO_SEARCH_SHIFT;
        error = mkdir(folder->path, mode) && errno != EEXIST ? errno : open_descriptor(folder);
    }
    if (!error)
        error = hr_sync_new_file(folder->descriptor, folder->path);
    return error ? hr_file_error(error, "create", folder->path) : 0;
}

/* Returns 0 for any other name. */
static uint64_t number_in(const char *name) {
    uint64_t number = strtoull(name, NULL, DECIMAL);
    return strcmp(name, hr_log_name_of(number).text) == 0 ? number : 0;
}

static int compare_numbers(const void *left, const void *right) {
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

static int read_numbers(DIR *listing, hr_log_numbers *numbers) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno;
        uint64_t number = number_in(entry->d_name);
        if (!number)
            continue;
        uint64_t *more = realloc(numbers->each, (numbers->count + 1) * sizeof *more);
        if (!more)
            return ENOMEM;
        numbers->each = more;
        more[numbers->count++] = number;
    }
}

int hr_log_folder_list(const hr_log_folder *folder, hr_log_numbers *numbers) {
    *numbers = (hr_log_numbers){NULL, 0};
    if (folder->descriptor < 0)
        return 0;
    int own = hr_log_folder_open_file(folder, ".", O_RDONLY | O_DIRECTORY);
    DIR *listing = own < 0 ? NULL : fdopendir(own);
    int error = listing ? read_numbers(listing, numbers) : own < 0 ? -own : errno;
    if (listing)
        closedir(listing);
    else if (own >= 0)
        close(own);
    if (numbers->count)
        qsort(numbers->each, numbers->count, sizeof *numbers->each, compare_numbers);
    return error ? hr_file_error(error, "list", folder->path) : 0;
}

int hr_log_folder_sync(const hr_log_folder *folder) {
    int error = hr_sync_folder(folder->descriptor);
    return error ? hr_file_error(error, "write", folder->path) : 0;
}

void hr_log_folder_close(hr_log_folder *folder) {
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    folder->descriptor = -1;
}

/* A FIFO of that name must not block. */
int hr_log_folder_open_file(const hr_log_folder *folder, const char *name, int flags) {
    return hr_open_private_at(folder->descriptor, name, flags | O_NONBLOCK, S_IRUSR | S_IWUSR);
}

int hr_log_folder_create_file(const hr_log_folder *folder, const char *name) {
    hr_permissions permissions = {0};
    struct stat file;
    int error = stat(folder->file, &file)
                    ? errno
                    : hr_permissions_inherit(&permissions, folder->file, &file);
    unlinkat(folder->descriptor, name, 0);
    int descriptor =
        error ? -error : hr_log_folder_open_file(folder, name, O_RDWR | O_CREAT | O_EXCL);
    if (descriptor >= 0) {
        hr_permissions_apply(&permissions, descriptor, S_IRUSR | S_IWUSR);
        hr_permissions_give_away(&permissions, descriptor);
    }
    hr_permissions_free(&permissions);
    return descriptor;
}

int hr_refuse_if_snapshots(const char *file, int refusal) {
    hr_log_folder folder;
    hr_log_numbers numbers = {NULL, 0};
    int status = hr_log_folder_open(&folder, file);
    if (!status && !(status = hr_log_folder_list(&folder, &numbers)) && numbers.count)
        status = hr_set_error(refusal,
                              "cannot put a new file at '%s': that path has snapshots; delete "
                              "them, or remove '%s'",
                              file, folder.path);
    free(numbers.each);
    hr_log_folder_close(&folder);
    return status;
}
