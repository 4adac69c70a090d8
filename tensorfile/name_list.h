/* Lists of names in natural order, where part-2 comes before part-10, and what patterns match. */
#ifndef TENSORFILE_NAME_LIST_H
#define TENSORFILE_NAME_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct listed_name {
    char *text;
    size_t origin; /* the caller's own, which orders names that are the same */
} listed_name;

/* It starts as zeros, and owns its texts. */
typedef struct name_list {
    listed_name *names;
    size_t count;
    size_t room;
} name_list;

int hr_name_list_add(name_list *list, const char *text, size_t origin);
void hr_name_list_free(name_list *list);

bool hr_is_pattern(const char *name);

/* Takes the names from `first` on, of which there is at least one. */
void hr_name_list_sort(name_list *list, size_t first);

/* Adds the paths that a name stands for: a glob's matches, a folder's .npy files if `in_folders`
 * and it has any, or else itself. */
int hr_name_list_add_paths(name_list *list, const char *name, bool in_folders);

#endif
