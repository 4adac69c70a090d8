/* Which file a descriptor is, and whether its name and its contents have stayed the same. */
#ifndef HEADRACE_BACKEND_FILE_IDENTITY_H
#define HEADRACE_BACKEND_FILE_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

typedef struct hr_descriptor_path {
    char text[sizeof "/proc/self/fd/-2147483648"];
} hr_descriptor_path;

/* The path that leads to the descriptor's file, whether or not that still has a name. */
hr_descriptor_path hr_path_of_descriptor(int descriptor);

static inline bool hr_same_file(const struct stat *left, const struct stat *right) {
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino;
}

/* Sets `*path`, which the caller frees, to a form of `name` that chdir() does not affect. It is
 * NULL for a name that stands for a descriptor, and where no such form would reach the file. */
int hr_absolute_path(const char *name, char **path);

/* Returns HR_CHANGE_REPLACED or HR_CHANGE_REMOVED if `path` no longer leads to the descriptor's
 * file, and 0 if it does, is NULL, or cannot be looked up. */
unsigned hr_name_change(int descriptor, const char *path);

/* Whether the file has lost its last name. */
bool hr_is_deleted(int descriptor);

/* Whether the length or the time of the last write differs. */
bool hr_was_written(const struct stat *before, const struct stat *after);

/* Returns a number that any later change to the file will alter, mixed with `seed`. Returns 0 if
 * there is none: for a device, or while the file system's clock has not moved on since a change. */
uint64_t hr_file_version(const struct stat *status, uint64_t seed);

#endif
