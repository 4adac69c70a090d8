#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/safetensors.h"
#include "formats/text.h"
#include "headrace/headrace.h"

enum {
    SHOWN_NAME_BYTES = 256,
    SHOWN_LIST_BYTES = 2048
};

/* Writes the names that contain `part`, as far as they fit, and gives how many there are. */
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

int tensor_list_find(const tensor_list *list, const char *name, const tensor_entry **entry) {
    for (size_t i = 0; i < list->count; ++i) {
        if (name ? strcmp(list->entries[i].name, name) == 0 : list->count == 1) {
            *entry = &list->entries[i];
            return 0;
        }
    }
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

void tensor_list_free(tensor_list *list) {
    for (size_t i = 0; i < list->count; ++i) {
        free(list->entries[i].name);
        free(list->entries[i].shard);
        free(list->entries[i].sizes);
    }
    free(list->entries);
    *list = (tensor_list){0};
}
