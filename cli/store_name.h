/* What the commands need to know of a store's name. */
#ifndef CLI_STORE_NAME_H
#define CLI_STORE_NAME_H

#include <stdbool.h>

/* Whether it names a file or a device, and not a layer or a remote store. */
bool store_name_is_path(const char *name);

/* Calls `visit` with each part of the name that could be a path, until that gives a failure. */
int store_name_each_path(const char *name, int (*visit)(const char *path, void *state),
                         void *state);

#endif
