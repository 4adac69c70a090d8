/* The files of /sys, /proc and /dev, under $HEADRACE_SYSTEM_ROOT if that is set. What is missing is
 * unknown, never an error: containers hide much. */
#ifndef CLI_ADMIN_SYSFS_H
#define CLI_ADMIN_SYSFS_H

#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    SYSFS_NAME_BYTES = 64
};

/* ---- By name. Each `format` gives an absolute path of the machine. ---- */

#define PATH_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))

/* Returns `path`, which has room for PATH_MAX bytes. */
char *sysfs_path(char *path, const char *format, ...) PATH_FORMAT(2);

/* These return `text`, which has room for SYSFS_NAME_BYTES, and is "" if there is no such file: a
 * file's first line without its padding, and the last part of a link's target. */
char *sysfs_read(char *text, const char *format, ...) PATH_FORMAT(2);
char *sysfs_link(char *text, const char *format, ...) PATH_FORMAT(2);

/* The paths that match a pattern, in order. Free them with globfree(). */
glob_t sysfs_glob(const char *format, ...) PATH_FORMAT(1);

/* The one call here that can fail. It sets hr_last_error(). */
int sysfs_write(const char *text, const char *format, ...) PATH_FORMAT(2);

const char *last_part(const char *path);

/* ---- By walking the tree ---- */

/* A folder or file with its links resolved, or "" if it does not exist. */
typedef struct sysfs_node {
    char path[PATH_MAX];
} sysfs_node;

typedef struct sysfs_line {
    char text[256];
} sysfs_line;

sysfs_node sysfs_find(const char *format, ...) PATH_FORMAT(1);

sysfs_node sysfs_below(const sysfs_node *folder, const char *name);

/* The first entry of a folder, by name, that passes `test`, which may be NULL. */
sysfs_node sysfs_first(const sysfs_node *folder, bool (*test)(const sysfs_node *entry));

/* The last part of its path. */
const char *sysfs_name(const sysfs_node *node);

/* For a file in a folder: the file or NULL, its first line or "", and its number or -1. */
FILE *sysfs_open(const sysfs_node *folder, const char *name);
sysfs_line sysfs_text(const sysfs_node *folder, const char *name);
int64_t sysfs_number(const sysfs_node *folder, const char *name);

#endif
