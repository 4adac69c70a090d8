/* A file is a little-endian length, that many bytes of JSON such as
 *     {"a": {"dtype": "F32", "shape": [3, 4], "data_offsets": [0, 48]}, "__metadata__": {}}
 * and the data, from whose start the offsets count. An index is JSON such as
 *     {"weight_map": {"a": "model-00001-of-00002.safetensors"}} */
#include "formats/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/files.h"
#include "formats/text.h"
#include "headrace/headrace.h"

int safetensors_header_bytes(const void *start, uint64_t file_bytes, size_t *header_bytes) {
    uint64_t length = 0;
    if (file_bytes < sizeof length)
        return hr_set_error(-EINVAL, "the file is %s",
                            file_bytes ? "truncated inside its safetensors header" : "empty");
    memcpy(&length, start, sizeof length);
    length = le64toh(length);
    if (length > file_bytes - sizeof length)
        return hr_set_error(-EINVAL,
                            "the file is truncated, or is not safetensors: its header claims "
                            "%" PRIu64 " bytes, but only %" PRIu64 " follow",
                            length, file_bytes - sizeof length);
    if (length > SAFETENSORS_MOST_JSON_BYTES)
        return hr_set_error(-EINVAL,
                            "the safetensors header claims %" PRIu64 " bytes; the limit is %d",
                            length, SAFETENSORS_MOST_JSON_BYTES);
    *header_bytes = sizeof length + length;
    return 0;
}

#ifdef FORMATS_WITH_JANSSON

#include <jansson.h>

enum {
    DATA_ALIGNMENT = 8,
    SHOWN_BYTES = 256
};

static const char metadata_key[] = "__metadata__";

/* Text from a file, made safe to print. */
typedef struct shown {
    char text[SHOWN_BYTES];
} shown;

static shown show(const char *text) {
    shown result;
    text_escape(result.text, sizeof result.text, text, strlen(text));
    return result;
}

/* ---- JSON ----------------------------------------------------------------------------------- */

/* Every value but the outermost follows a comma or a bracket of its own. */
static int check_limits(const char *text, size_t bytes, const char *what) {
    size_t values = 0;
    long depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < bytes && values <= SAFETENSORS_MOST_JSON_VALUES; ++i) {
        if (text[i] == '"') {
            quoted = !quoted;
        } else if (quoted) {
            i += text[i] == '\\';
        } else {
            bool opens = text[i] == '[' || text[i] == '{';
            values += opens || text[i] == ',';
            depth += opens - (text[i] == ']' || text[i] == '}');
        }
        if (depth > SAFETENSORS_MOST_JSON_NESTING)
            return hr_set_error(-EINVAL, "the %s is nested more than %d deep", what,
                                SAFETENSORS_MOST_JSON_NESTING);
    }
    if (bytes > SAFETENSORS_MOST_JSON_BYTES || values > SAFETENSORS_MOST_JSON_VALUES)
        return hr_set_error(-EINVAL, "the %s is over the limit of %d bytes or %d JSON values", what,
                            SAFETENSORS_MOST_JSON_BYTES, SAFETENSORS_MOST_JSON_VALUES);
    return 0;
}

static int load_object(const char *text, size_t bytes, const char *what, json_t **root) {
    int status = check_limits(text, bytes, what);
    if (status)
        return status;
    json_error_t error;
    if (!(*root = json_loadb(text, bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error)))
        return hr_set_error(-EINVAL, "the %s is malformed at byte %d of its JSON: %s", what,
                            error.position, show(error.text).text);
    return json_is_object(*root) ? 0 : hr_set_error(-EINVAL, "the %s is not a JSON object", what);
}

/* NULL unless the value is a string that C can hold whole. */
static const char *string_of(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static int copy_string(const char *text, char **copy) {
    *copy = strdup(text);
    return *copy ? 0 : hr_set_error(-ENOMEM, "out of memory for the names of tensors");
}

/* Reads a list of at most `room` whole numbers, and gives how many, or -1. */
static int read_numbers(const json_t *array, size_t room, uint64_t *numbers) {
    if (!json_is_array(array) || json_array_size(array) > room)
        return -1;
    for (size_t i = 0; i < json_array_size(array); ++i) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return -1;
        numbers[i] = (uint64_t)json_integer_value(item);
    }
    return (int)json_array_size(array);
}

/* Makes an entry of each member of an object. */
static int read_entries(json_t *object, int (*read_entry)(const json_t *, tensor_entry *),
                        tensor_list *list) {
    list->entries = allocate(json_object_size(object), sizeof *list->entries, "a list of tensors");
    if (!list->entries)
        return -ENOMEM;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        tensor_entry *entry = &list->entries[list->count++];
        int status = copy_string(name, &entry->name);
        if (status || (status = read_entry(json_object_iter_value(at), entry)))
            return hr_set_error(status, "tensor '%s': %s", show(name).text, hr_last_error());
    }
    return 0;
}

/* ---- Headers -------------------------------------------------------------------------------- */

static int read_tensor(const json_t *value, tensor_entry *entry) {
    const char *code = string_of(json_object_get(value, "dtype"));
    if (!code)
        return hr_set_error(-EINVAL, "it has no dtype");
    if (!(entry->type = element_of_code(code)))
        return hr_set_error(-EINVAL, "the dtype '%s' is not known", show(code).text);

    npy_shape shape;
    shape.dimensions =
        read_numbers(json_object_get(value, "shape"), NPY_MOST_DIMENSIONS, shape.sizes);
    if (shape.dimensions < 0)
        return hr_set_error(-EINVAL, "its shape is not a list of at most %d whole numbers",
                            NPY_MOST_DIMENSIONS);
    int status = element_bytes(entry->type, &shape, 0, &entry->bytes);
    if (status)
        return status;

    uint64_t range[2] = {0};
    if (read_numbers(json_object_get(value, "data_offsets"), 2, range) != 2 || range[0] > range[1])
        return hr_set_error(-EINVAL, "its data_offsets are not a start and an end");
    if (range[1] - range[0] != entry->bytes)
        return hr_set_error(-EINVAL,
                            "its shape needs %" PRIu64 " bytes, but its data_offsets span %" PRIu64,
                            entry->bytes, range[1] - range[0]);
    entry->offset = range[0];
    entry->dimensions = shape.dimensions;
    if (!(entry->sizes = allocate((uint64_t)shape.dimensions, sizeof *entry->sizes, "a shape")))
        return -ENOMEM;
    memcpy(entry->sizes, shape.sizes, (size_t)shape.dimensions * sizeof *entry->sizes);
    return 0;
}

/* An empty tensor comes before one that starts at the same byte. */
static int compare_places(const void *left_entry, const void *right_entry) {
    const tensor_entry *left = left_entry;
    const tensor_entry *right = right_entry;
    if (left->offset != right->offset)
        return left->offset < right->offset ? -1 : 1;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? -1 : 1;
    return strcmp(left->name, right->name);
}

/* Bytes after the last tensor are allowed, as stripes and block devices round a file's size up. */
static int place_tensors(tensor_list *list, uint64_t data_offset, uint64_t data_bytes) {
    qsort(list->entries, list->count, sizeof *list->entries, compare_places);
    uint64_t end = 0;
    for (size_t i = 0; i < list->count; ++i) {
        tensor_entry *entry = &list->entries[i];
        if (entry->offset + entry->bytes > data_bytes)
            return hr_set_error(-EINVAL,
                                "the file is truncated: tensor '%s' ends at byte %" PRIu64
                                " of the data, but there are %" PRIu64,
                                show(entry->name).text, entry->offset + entry->bytes, data_bytes);
        if (entry->offset < end)
            return hr_set_error(-EINVAL, "tensors '%s' and '%s' overlap", show(entry[-1].name).text,
                                show(entry->name).text);
        if (entry->offset > end)
            return hr_set_error(-EINVAL, "there is a gap of %" PRIu64 " bytes before tensor '%s'",
                                entry->offset - end, show(entry->name).text);
        end += entry->bytes;
        entry->offset += data_offset;
    }
    return 0;
}

int safetensors_parse(const void *start, size_t bytes, uint64_t file_bytes, tensor_list *list) {
    *list = (tensor_list){0};
    size_t length = 0;
    int status = safetensors_header_bytes(start, bytes < file_bytes ? bytes : file_bytes, &length);
    if (status)
        return status;
    json_t *root = NULL;
    status = load_object((const char *)start + SAFETENSORS_PREFIX_BYTES,
                         length - SAFETENSORS_PREFIX_BYTES, "safetensors header", &root);
    if (!status) {
        json_object_del(root, metadata_key);
        status = read_entries(root, read_tensor, list);
    }
    json_decref(root);
    return status ? status : place_tensors(list, length, file_bytes - length);
}

/* ---- Indexes -------------------------------------------------------------------------------- */

static bool leaves_folder(const char *path) {
    for (const char *at = path; (at = strstr(at, "..")); ++at)
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
            return true;
    return *path == '/';
}

static int read_shard(const json_t *value, tensor_entry *entry) {
    const char *path = string_of(value);
    bool valid = path && *path;
    /* The path will appear in messages as it is. */
    for (const char *at = path; valid && *at; ++at)
        valid = (unsigned char)*at >= ' ' && *at != '\x7F';
    if (!valid)
        return hr_set_error(-EINVAL, "its shard is not a file name");
    if (leaves_folder(path))
        return hr_set_error(-EINVAL, "its shard '%s' must stay inside the index's folder",
                            show(path).text);
    return copy_string(path, &entry->shard);
}

int safetensors_parse_index(const void *text, size_t bytes, tensor_list *list) {
    *list = (tensor_list){0};
    json_t *root = NULL;
    int status = load_object(text, bytes, "index", &root);
    json_t *map = json_object_get(root, "weight_map");
    if (!status && !json_is_object(map))
        status =
            hr_set_error(-EINVAL, "this JSON is not a safetensors index: it has no weight_map");
    if (!status)
        status = read_entries(map, read_shard, list);
    json_decref(root);
    return status;
}

/* ---- Writing -------------------------------------------------------------------------------- */

/* Gives NULL if memory runs out, or the name is not UTF-8. */
static json_t *describe_tensor(const char *name, const element_type *type, const npy_shape *shape,
                               uint64_t data_bytes) {
    json_t *sizes = json_array();
    for (int i = 0; i < shape->dimensions; ++i) {
        if (json_array_append_new(sizes, json_integer((json_int_t)shape->sizes[i]))) {
            json_decref(sizes);
            return NULL;
        }
    }
    return json_pack("{s:{s:s,s:o,s:[i,I]}}", name, "dtype", type->code, "shape", sizes,
                     "data_offsets", 0, (json_int_t)data_bytes);
}

int safetensors_format(const char *name, const element_type *type, const npy_shape *shape,
                       char **text, size_t *bytes) {
    if (!type->code)
        return hr_set_error(-EINVAL, "safetensors has no %s type", type->name);
    if (strcmp(name, metadata_key) == 0)
        return hr_set_error(-EINVAL, "a tensor cannot be named %s", name);
    uint64_t data_bytes = 0;
    int status = element_bytes(type, shape, 0, &data_bytes);
    if (status)
        return status;
    json_t *root = describe_tensor(name, type, shape, data_bytes);
    size_t json_bytes = json_dumpb(root, NULL, 0, JSON_COMPACT);
    size_t padded = (json_bytes + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    *bytes = SAFETENSORS_PREFIX_BYTES + padded;
    *text = json_bytes ? malloc(*bytes) : NULL;
    if (*text) {
        uint64_t length = htole64(padded);
        char *json = mempcpy(*text, &length, sizeof length);
        memset(json, ' ', padded);
        if (json_dumpb(root, json, padded, JSON_COMPACT) != json_bytes) {
            free(*text);
            *text = NULL;
        }
    }
    json_decref(root);
    return *text ? 0
                 : hr_set_error(-ENOMEM, "out of memory for a safetensors header, or the tensor's "
                                         "name is not UTF-8");
}

#else

static int left_out(void) {
    return hr_set_error(-ENOTSUP, "safetensors needs Jansson, which this build lacks");
}

int safetensors_parse(const void *start, size_t bytes, uint64_t file_bytes, tensor_list *list) {
    (void)start, (void)bytes, (void)file_bytes;
    *list = (tensor_list){0};
    return left_out();
}

int safetensors_parse_index(const void *text, size_t bytes, tensor_list *list) {
    return safetensors_parse(text, bytes, bytes, list);
}

int safetensors_format(const char *name, const element_type *type, const npy_shape *shape,
                       char **text, size_t *bytes) {
    (void)name, (void)type, (void)shape;
    *text = NULL;
    *bytes = 0;
    return left_out();
}

#endif
