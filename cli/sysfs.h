/* Reading /sys and /proc, under $HEADRACE_SYSTEM_ROOT if that is set. What is missing is unknown,
 * never an error: containers hide much. */
#ifndef CLI_SYSFS_H
#define CLI_SYSFS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* A folder or file with its links resolved, or "" if it does not exist. */
typedef struct sysfs_node {
    char path[PATH_MAX];
} sysfs_node;

typedef struct sysfs_line {
    char text[256];
} sysfs_line;

/* What goes before an absolute path of the machine. */
const char *sysfs_root(void);

/* `format` gives an absolute path of the machine. */
sysfs_node sysfs_find(const char *format, ...) __attribute__((format(printf, 1, 2)));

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
