/* Walks a JSON object a member at a time. Jansson parses each member, and takes twenty times the
 * memory of the text, so it is never given the whole. Only for builds that have it. */
#ifndef TENSORFILE_JSON_WALK_H
#define TENSORFILE_JSON_WALK_H

#include <jansson.h>
#include <stdbool.h>

typedef struct json_walk {
    const char *what; /* for messages, such as "index" */
    const char *text;
    size_t bytes;
    size_t at;
    int depth;
} json_walk;

/* Must pass the member's value, with one of the calls below. `name` is a string. */
typedef int json_visitor(json_walk *walk, const json_t *name, void *state);

/* Visits the members of the object that is the whole text. */
int hr_json_walk_document(json_walk *walk, json_visitor *visit, void *state);

bool hr_json_walk_at_object(json_walk *walk);

/* Each passes the next value. The first needs an object. The second gives a value that the caller
 * frees. The third only finds the end, and so takes Python's NaN and Infinity. */
int hr_json_walk_members(json_walk *walk, json_visitor *visit, void *state);
int hr_json_walk_parse(json_walk *walk, json_t **value);
int hr_json_walk_skip(json_walk *walk);

/* NULL unless the value is a string that C can hold whole. */
const char *hr_json_whole_string(const json_t *value);

bool hr_json_string_is(const json_t *value, const char *text);

#endif
