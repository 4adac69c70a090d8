/* What the commands need to know of a store's name. */
#ifndef APPS_COMMON_STORE_NAME_H
#define APPS_COMMON_STORE_NAME_H

#include <stdbool.h>

/* Whether it names a file or a device, and not a layer or a remote store. */
bool store_name_is_path(const char *name);

typedef int store_name_visitor(const char *path, void *state);

/* Calls `visit` with each part of the name that could be a path, until that returns a failure. */
int store_name_each_path(const char *name, store_name_visitor *visit, void *state);

/* The same, and then with the pool file and members of each volume in the name. */
int store_name_each_file(const char *name, store_name_visitor *visit, void *state);

#endif
