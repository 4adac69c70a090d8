#include "apps/graph/formats/edge_attributes.h"

#include <string.h>
#include <strings.h>

/* Returns the first of `stops` that is outside quotes and brackets, or the end of the text. */
static const char *find_outside(const char *at, const char *stops) {
    char quote = 0;
    for (int depth = 0; *at && (quote || depth || !strchr(stops, *at)); ++at) {
        if (quote && *at == '\\' && at[1])
            ++at;
        else if (quote ? *at == quote : *at == '\'' || *at == '"')
            quote = (char)(quote ? 0 : *at);
        else if (!quote)
            depth += (strchr("([{", *at) != NULL) - (depth && strchr(")]}", *at));
    }
    return at;
}

/* Copies a key or a value without its quotes, and a NumPy number without its np.float64(). */
static void copy_bare(char *to, size_t room, const char *start, const char *end) {
    start += strspn(start, " \t");
    const char *bracket = memchr(start, '(', (size_t)(end - start));
    if (bracket && bracket > start && !strchr("'\"", *start))
        start = bracket + 1;
    while (start < end && strchr("'\"", *start))
        ++start;
    while (end > start && strchr(" \t'\")", end[-1]))
        --end;
    snprintf(to, room, "%.*s", (int)(end - start), start);
}

static bool next_attribute(const char **at, edge_attribute *found) {
    const char *colon = find_outside(*at, ":}");
    if (*colon != ':')
        return false;
    const char *end = find_outside(colon + 1, ",}");
    copy_bare(found->key, sizeof found->key, *at, colon);
    copy_bare(found->value, sizeof found->value, colon + 1, end);
    *at = end + (*end == ',');
    return true;
}

int edge_attributes_find_weight(const text_reader *text, const char *dictionary, const char *name,
                                edge_attribute *weight) {
    edge_attribute next;
    char doubtful[COLUMN_NAME_BYTES] = "";
    int measures = 0;
    *weight->key = *weight->value = '\0';
    for (const char *at = dictionary; next_attribute(&at, &next);) {
        if (strcasecmp(next.key, name ? name : "weight") == 0) {
            *weight = next;
            return 0;
        }
        if (name || !field_is_real(next.value))
            continue;
        column_kind kind = edge_column_kind(next.key);
        if (kind == COLUMN_MEASURE && !measures++)
            *weight = next;
        else if (kind == COLUMN_MEASURE || (kind != COLUMN_OTHER && !measures))
            memcpy(doubtful, next.key, sizeof doubtful);
    }
    if (!*doubtful || measures == 1)
        return 0;
    return text_error(text,
                      "the attribute " FIELD_FORMAT " may or may not be the weight; give --weight "
                      "NAME or --unweighted",
                      doubtful);
}
