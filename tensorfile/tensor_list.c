#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"
#include "tensorfile/files.h"
#include "tensorfile/safetensors.h"

enum {
    FIRST_ROOM = 16,
    SHOWN_NAME_BYTES = 256,
    SHOWN_LIST_BYTES = 2048
};

int hr_tensor_list_add(tensor_list *list, tensor_entry **entry) {
    if (list->count == list->room) {
        size_t room = list->room ? 2 * list->room : FIRST_ROOM;
        tensor_entry *entries = reallocarray(list->entries, room, sizeof *entries);
        if (!entries)
            return hr_set_error(-ENOMEM, "out of memory for a list of %zu tensors", room);
        list->entries = entries;
        list->room = room;
    }
    *entry = &list->entries[list->count++];
    **entry = (tensor_entry){0};
    return 0;
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(const tensor_entry *const *)left)->name,
                  (*(const tensor_entry *const *)right)->name);
}

static int refuse_tensor(const tensor_entry *entry, const char *cause) {
    char name[SHOWN_NAME_BYTES];
    text_escape(name, sizeof name, entry->name, strlen(entry->name));
    return hr_set_error(-EINVAL, "tensor '%s': %s", name, cause);
}

int hr_tensor_list_finish(tensor_list *list) {
    list->by_name =
        (const tensor_entry **)allocate(list->count, sizeof(tensor_entry *), "a list of tensors");
    if (!list->by_name)
        return -ENOMEM;
    for (size_t i = 0; i < list->count; ++i)
        list->by_name[i] = &list->entries[i];
    qsort((void *)list->by_name, list->count, sizeof(tensor_entry *), compare_names);
    for (size_t i = 1; i < list->count; ++i)
        if (strcmp(list->by_name[i - 1]->name, list->by_name[i]->name) == 0)
            return refuse_tensor(list->by_name[i], "its name has a duplicate");
    return 0;
}

const tensor_entry *hr_tensor_list_look_up(const tensor_list *list, const char *name) {
    const tensor_entry *wanted = &(tensor_entry){.name = (char *)name};
    const tensor_entry *const *found =
        (const tensor_entry *const *)bsearch((const void *)&wanted, (const void *)list->by_name,
                                             list->count, sizeof(tensor_entry *), compare_names);
    return found ? *found : NULL;
}

int hr_tensor_check_readable(const tensor_entry *entry) {
    return entry->obstacle ? refuse_tensor(entry, entry->obstacle) : 0;
}

/* Writes the names that contain `part`, as far as they fit, and returns how many there are. */
static size_t list_names(const tensor_list *list, const char *part, char *text) {
    size_t matches = 0;
    size_t shown = 0;
    char *end = text;
    *end = '\0';
    for (size_t i = 0; i < list->count; ++i) {
        const char *name = list->entries[i].name;
        if (!strstr(name, part))
            continue;
        ++matches;
        if (end - text > SHOWN_LIST_BYTES - 2 * SHOWN_NAME_BYTES)
            continue;
        end = stpcpy(end, shown++ ? ", '" : "'");
        text_escape(end, SHOWN_NAME_BYTES, name, strlen(name));
        end = stpcpy(strchr(end, '\0'), "'");
    }
    if (shown < matches)
        sprintf(end, " and %zu more", matches - shown);
    return matches;
}

int hr_tensor_list_find(const tensor_list *list, const char *name, const tensor_entry **entry) {
    if (!name && list->count == 1)
        return hr_tensor_check_readable(*entry = &list->entries[0]);
    if (name && (*entry = hr_tensor_list_look_up(list, name)))
        return hr_tensor_check_readable(*entry);
    if (!list->count)
        return hr_set_error(-ENOENT, "it holds no tensors");
    char names[SHOWN_LIST_BYTES];
    bool similar = name && list_names(list, name, names);
    if (!similar)
        list_names(list, "", names);
    if (!name)
        return hr_set_error(-EINVAL, "it holds %zu tensors, so name one: %s", list->count, names);
    char wanted[SHOWN_NAME_BYTES]; /* It may come from an index. */
    text_escape(wanted, sizeof wanted, name, strlen(name));
    return hr_set_error(-ENOENT, "it has no tensor '%s'; %s %s", wanted,
                        similar ? "names that contain that:" : "it holds", names);
}

void hr_tensor_list_free(tensor_list *list) {
    for (size_t i = 0; i < list->count; ++i) {
        free(list->entries[i].name);
        free(list->entries[i].shard);
        free(list->entries[i].obstacle);
        free(list->entries[i].sizes);
    }
    free((void *)list->by_name);
    free(list->entries);
    *list = (tensor_list){0};
}
