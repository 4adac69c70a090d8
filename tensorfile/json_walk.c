#include "tensorfile/safetensors.h"

#ifdef HR_WITH_JANSSON

#include <errno.h>
#include <string.h>

#include "headrace/headrace.h"
#include "tensorfile/files.h"
#include "tensorfile/json_walk.h"

static int malformed(const json_walk *walk, size_t at, const char *cause) {
    char shown[2 * JSON_ERROR_TEXT_LENGTH];
    text_escape(shown, sizeof shown, cause, strlen(cause));
    return hr_set_error(-EINVAL, "the %s is malformed at byte %zu of its JSON: %s", walk->what, at,
                        shown);
}

/* Passes blanks, and returns the next byte, or 0 at the end. */
static char peek(json_walk *walk) {
    for (; walk->at < walk->bytes; ++walk->at) {
        char next = walk->text[walk->at];
        if (next != ' ' && next != '\t' && next != '\r' && next != '\n')
            return next;
    }
    return 0;
}

static bool take(json_walk *walk, char mark) {
    bool found = peek(walk) == mark;
    walk->at += found;
    return found;
}

/* Every value inside this one follows a comma or a bracket of its own, which is how they are
 * counted. */
static int pass_value(json_walk *walk, size_t *values) {
    int depth = 0;
    bool quoted = false;
    for (; walk->at < walk->bytes; ++walk->at) {
        char next = walk->text[walk->at];
        if (next == '"' || quoted) {
            quoted ^= next == '"';
            walk->at += next == '\\' && walk->at + 1 < walk->bytes;
            continue;
        }
        bool opens = next == '[' || next == '{';
        bool closes = next == ']' || next == '}';
        if (!depth && (closes || next == ',' || next == ':'))
            break;
        *values += opens || next == ',';
        depth += opens - closes;
        if (walk->depth + depth > SAFETENSORS_MAX_JSON_NESTING)
            return hr_set_error(-EINVAL, "the %s is nested more than %d deep", walk->what,
                                SAFETENSORS_MAX_JSON_NESTING);
    }
    return 0;
}

int hr_json_walk_skip(json_walk *walk) {
    size_t values = 0;
    return pass_value(walk, &values);
}

int hr_json_walk_parse(json_walk *walk, json_t **value) {
    size_t start = walk->at;
    size_t values = 0;
    *value = NULL;
    int status = pass_value(walk, &values);
    if (status)
        return status;
    if (values > SAFETENSORS_MAX_JSON_VALUES)
        return hr_set_error(-EINVAL, "a member of the %s is over the limit of %d JSON values",
                            walk->what, SAFETENSORS_MAX_JSON_VALUES);
    json_error_t error;
    *value = json_loadb(walk->text + start, walk->at - start,
                        JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    return *value ? 0 : malformed(walk, start + (size_t)error.position, error.text);
}

bool hr_json_walk_at_object(json_walk *walk) {
    return peek(walk) == '{';
}

static int walk_member(json_walk *walk, json_visitor *visit, void *state) {
    json_t *name = NULL;
    int status = peek(walk) == '"' ? hr_json_walk_parse(walk, &name)
                                   : malformed(walk, walk->at, "a string was expected");
    if (!status)
        status = take(walk, ':') ? visit(walk, name, state)
                                 : malformed(walk, walk->at, "':' was expected");
    json_decref(name);
    return status;
}

int hr_json_walk_members(json_walk *walk, json_visitor *visit, void *state) {
    take(walk, '{');
    if (take(walk, '}'))
        return 0;
    int status = 0;
    ++walk->depth;
    do
        status = walk_member(walk, visit, state);
    while (!status && take(walk, ','));
    --walk->depth;
    return status || take(walk, '}') ? status : malformed(walk, walk->at, "'}' was expected");
}

int hr_json_walk_document(json_walk *walk, json_visitor *visit, void *state) {
    if (!hr_json_walk_at_object(walk)) {
        json_t *other = NULL;
        int status = hr_json_walk_parse(walk, &other);
        json_decref(other);
        return status ? status : hr_set_error(-EINVAL, "the %s is not a JSON object", walk->what);
    }
    int status = hr_json_walk_members(walk, visit, state);
    peek(walk);
    return status || walk->at == walk->bytes ? status
                                             : malformed(walk, walk->at, "the end was expected");
}

const char *hr_json_whole_string(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

bool hr_json_string_is(const json_t *value, const char *text) {
    return hr_json_whole_string(value) && strcmp(json_string_value(value), text) == 0;
}

#endif
