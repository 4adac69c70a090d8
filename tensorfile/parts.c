#include "tensorfile/parts.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "tensorfile/files.h"
#include "tensorfile/name_list.h"
#include "tensorfile/numbering.h"
#include "tensorfile/table_header.h"

enum {
    OPEN_SHARDS = 16,
    SHOWN_BYTES = 512,
    NAME_BYTES = PATH_MAX + 2 * SHOWN_BYTES
};

typedef struct joining {
    hr_context *context;
    const table_source *source;
    uint32_t line_bytes;
    name_list paths;
    row_table *models;             /* what each path lists, if tensors are named */
    name_list tensors;             /* whose origins are in `paths` */
    row_table shards[OPEN_SHARDS]; /* those that were listed last */
    size_t listed_count;
    row_table *whole;
} joining;

/* One array, inside a file that is open. */
typedef struct found_part {
    const row_table *file;
    const char *tensor;
    const element_type *element;
    npy_header header;
} found_part;

typedef struct text {
    char letters[NAME_BYTES];
} text;

static text show_part(const char *file, const char *tensor) {
    char name[SHOWN_BYTES];
    text shown;
    text_escape(name, sizeof name, tensor ? tensor : "", tensor ? strlen(tensor) : 0);
    snprintf(shown.letters, sizeof shown.letters, tensor ? "%s['%s']" : "%s%s", file, name);
    return shown;
}

/* Such as "float32 (*, 128)". */
static text show_rows(const element_type *element, const npy_header *header) {
    char type[SHOWN_BYTES] = "";
    text shown;
    if (!element)
        text_escape(type, sizeof type, header->type_text, header->type_text_bytes);
    char *end = shown.letters + sprintf(shown.letters, "%s%s (*",
                                        element && header->type.big_endian ? "big-endian " : "",
                                        element ? element->name : type);
    for (int i = 1; i < header->shape.dimensions; ++i)
        end += sprintf(end, ", %" PRIu64, header->shape.sizes[i]);
    stpcpy(end, ")");
    return shown;
}

static bool has_same_rows(const row_table *whole, const found_part *part) {
    const npy_header *first = &whole->header;
    const npy_header *own = &part->header;
    bool same_type = whole->element
                         ? first->type.big_endian == own->type.big_endian
                         : first->type_text_bytes == own->type_text_bytes && own->type_text &&
                               !memcmp(first->type_text, own->type_text, own->type_text_bytes);
    return whole->element == part->element && same_type &&
           first->shape.dimensions == own->shape.dimensions &&
           !memcmp(first->shape.sizes + 1, own->shape.sizes + 1,
                   (size_t)(own->shape.dimensions - 1) * sizeof *own->shape.sizes);
}

static int add_part(row_table *whole, const found_part *part) {
    const char *name = part->file->name;
    uint64_t rows = part->header.shape.sizes[0];
    if (!has_same_rows(whole, part))
        return hr_set_error(-EINVAL, "%s has rows of %s, but the first part, %s, has %s",
                            show_part(name, part->tensor).letters,
                            show_rows(part->element, &part->header).letters,
                            show_part(whole->parts[0].name, whole->parts[0].tensor).letters,
                            show_rows(whole->element, &whole->header).letters);
    if (rows > INT64_MAX - whole->row_count)
        return hr_set_error(-EINVAL, "%s: the parts have 2^63 rows or more", name);
    table_part *added = &whole->parts[whole->part_count++];
    *added = (table_part){strdup(name), part->tensor ? strdup(part->tensor) : NULL, rows};
    if (!added->name || (part->tensor && !added->tensor))
        return hr_set_error(-ENOMEM, "out of memory for the names of parts");
    whole->header.shape.sizes[0] = whole->row_count += rows;
    whole->header.data_bytes += part->header.data_bytes;
    return hr_handle_add_part(whole->handle, part->file->handle, part->header.data_offset,
                              part->header.data_bytes);
}

static int add_table(row_table *whole, const row_table *part) {
    return add_part(whole, &(found_part){part, part->tensor, part->element, part->header});
}

/* Describes one part as a table of its own. */
static int describe_part(const joining *work, size_t index, row_table *part) {
    const listed_name *tensor = work->models ? &work->tensors.names[index] : NULL;
    table_source source = *work->source;
    source.name = work->paths.names[tensor ? tensor->origin : index].text;
    source.tensor = tensor ? tensor->text : NULL;
    return hr_tensorfile_describe_one(work->context, &source, work->line_bytes, part);
}

static const tensor_list *list_of(const row_table *model) {
    return model->tensors ? &model->tensors->list : &model->index->list;
}

/* Returns what the tensor's file lists, or NULL after any failure. */
static const row_table *list_shard(joining *work, const listed_name *tensor) {
    const row_table *model = &work->models[tensor->origin];
    char path[PATH_MAX];
    const tensor_entry *entry = hr_tensor_list_look_up(list_of(model), tensor->text);
    if (model->index && hr_shard_path(model->model, entry->shard, path))
        return NULL;
    const char *name = model->index ? path : model->model;
    for (size_t i = 0; i < OPEN_SHARDS; ++i)
        if (work->shards[i].name && strcmp(work->shards[i].name, name) == 0)
            return &work->shards[i];
    row_table *shard = &work->shards[work->listed_count++ % OPEN_SHARDS];
    hr_tensorfile_close(shard);
    if (hr_tensorfile_list(work->context, name, work->line_bytes, shard))
        hr_tensorfile_close(shard);
    return shard->name ? shard : NULL;
}

/* Most tensors share a shard with one just before, whose header is at hand. */
static bool find_in_shard(joining *work, const listed_name *tensor, found_part *part) {
    const row_table *shard = list_shard(work, tensor);
    const tensor_entry *entry =
        shard && shard->tensors ? hr_tensor_list_look_up(list_of(shard), tensor->text) : NULL;
    if (!entry || entry->obstacle || !entry->dimensions)
        return false;
    *part = (found_part){shard, entry->name, entry->type, hr_header_of_tensor(entry)};
    return true;
}

static int add_next(joining *work, size_t index) {
    const listed_name *tensor = work->models ? &work->tensors.names[index] : NULL;
    found_part found;
    if (tensor && find_in_shard(work, tensor, &found))
        return add_part(work->whole, &found);
    row_table part;
    int status = describe_part(work, index, &part);
    if (status && tensor)
        hr_set_error(status, "%s: %s", show_part("part", tensor->text).letters, hr_last_error());
    status = status ? status : add_table(work->whole, &part);
    hr_tensorfile_close(&part);
    return status;
}

/* Turns the table of the first part into the whole. */
static int join_parts(joining *work, size_t count) {
    row_table *whole = work->whole;
    row_table first = *whole;
    text name = show_part(work->source->name, work->source->tensor);
    size_t used = strlen(name.letters);
    snprintf(name.letters + used, sizeof name.letters - used, " (%zu parts)", count);
    whole->handle = NULL;
    whole->tensors = NULL;
    whole->tensor = NULL;
    whole->row_count = whole->header.data_offset = whole->header.data_bytes = 0;
    whole->name = strdup(name.letters);
    whole->parts = allocate(count, sizeof *whole->parts, "a list of parts");
    int status = whole->name && whole->parts
                     ? hr_handle_join(whole->name, &whole->handle)
                     : hr_set_error(-ENOMEM, "out of memory for %s", name.letters);
    status = status ? status : add_table(whole, &first);
    hr_tensorfile_close(
        &(row_table){.handle = first.handle, .tensors = first.tensors, .name = first.name});
    for (size_t i = 1; i < count && !status; ++i)
        status = add_next(work, i);
    return status;
}

static int refuse_tensor(const row_table *model, const char *name) {
    const tensor_entry *entry = NULL;
    hr_tensor_list_find(list_of(model), name, &entry);
    return hr_set_error(-ENOKEY, "%s: %s", model->model, hr_last_error());
}

/* Where files each have several tensors of the same names, either could be meant to run first. */
static int refuse_repeats(const joining *work, size_t first) {
    const listed_name *start = work->tensors.names + first;
    const listed_name *last = work->tensors.names + work->tensors.count - 1;
    for (const listed_name *at = start; at < last && strcmp(start->text, last->text) != 0; ++at)
        if (strcmp(at->text, at[1].text) == 0)
            return hr_set_error(-EINVAL, "%s is also in %s, so the order of the parts is not clear",
                                show_part(work->paths.names[at->origin].text, at->text).letters,
                                work->paths.names[at[1].origin].text);
    return 0;
}

static int add_tensors(joining *work, const char *wanted) {
    size_t first = work->tensors.count;
    bool everywhere = !work->source->more_tensor_count && !hr_is_pattern(wanted);
    bool matched = false;
    int status = 0;
    for (size_t i = 0; i < work->paths.count && !status; ++i) {
        const tensor_list *list = list_of(&work->models[i]);
        if (hr_tensor_list_look_up(list, wanted))
            status = hr_name_list_add(&work->tensors, wanted, i);
        else if (everywhere)
            status = refuse_tensor(&work->models[i], wanted);
        else if (hr_is_pattern(wanted))
            for (size_t k = 0; k < list->count && !status; ++k)
                if (fnmatch(wanted, list->entries[k].name, 0) == 0) {
                    matched = true;
                    status = hr_name_list_add(&work->tensors, list->entries[k].name, i);
                }
    }
    if (!status && work->tensors.count == first)
        return refuse_tensor(&work->models[0], wanted);
    if (status || !matched)
        return status;
    hr_name_list_sort(&work->tensors, first);
    status = refuse_repeats(work, first);
    return status ? status : hr_check_numbering(&work->tensors, first, wanted);
}

static int find_tensors(joining *work) {
    const table_source *source = work->source;
    if (!(work->models = allocate(work->paths.count, sizeof *work->models, "a list of parts")))
        return -ENOMEM;
    int status = 0;
    for (size_t i = 0; i < work->paths.count && !status; ++i) {
        row_table *model = &work->models[i];
        status =
            hr_tensorfile_list(work->context, work->paths.names[i].text, work->line_bytes, model);
        if (!model->index) {
            hr_handle_free(model->handle);
            model->handle = NULL;
        }
    }
    for (size_t i = 0; i <= source->more_tensor_count && !status; ++i)
        status = add_tensors(work, i ? source->more_tensors[i - 1] : source->tensor);
    return status;
}

/* `*changed` says that an index was replaced meanwhile, so that the shards may be of two saves. */
static int describe_many(joining work, bool *changed) {
    const table_source *source = work.source;
    bool in_folders = !source->tensor && !source->headerless.type;
    int status = 0;
    for (size_t i = 0; i <= source->more_name_count && !status; ++i)
        status = hr_name_list_add_paths(&work.paths, i ? source->more_names[i - 1] : source->name,
                                        in_folders);
    if (!status && source->tensor)
        status = find_tensors(&work);
    size_t count = source->tensor ? work.tensors.count : work.paths.count;
    if (!status && !(status = describe_part(&work, 0, work.whole)) && count > 1)
        status = join_parts(&work, count);
    for (size_t i = 0; work.models && i < work.paths.count; ++i) {
        *changed |= hr_handle_changes(work.models[i].handle) != 0;
        hr_tensorfile_close(&work.models[i]);
    }
    free(work.models);
    for (size_t i = 0; i < OPEN_SHARDS; ++i)
        hr_tensorfile_close(&work.shards[i]);
    hr_name_list_free(&work.paths);
    hr_name_list_free(&work.tensors);
    *changed |= status == -ESTALE;
    return *changed && !status ? hr_set_error(-ESTALE, "%s keeps being replaced", source->name)
                               : status;
}

static bool may_be_many(const table_source *source, int status) {
    struct stat file;
    if (status == -ENOKEY)
        return source->tensor && hr_is_pattern(source->tensor);
    if (stat(source->name, &file) != 0)
        return status == -ENOENT && hr_is_pattern(source->name);
    return status == -ENOENT && S_ISDIR(file.st_mode) && !source->tensor;
}

int hr_tensorfile_describe(hr_context *context, const table_source *source, uint32_t line_bytes,
                           row_table *table) {
    *table = (row_table){0};
    if (!source->more_name_count && !source->more_tensor_count) {
        int status = hr_tensorfile_describe_one(context, source, line_bytes, table);
        if (!may_be_many(source, status))
            return status;
    }
    joining work = {.context = context, .source = source, .line_bytes = line_bytes, .whole = table};
    for (int tries = 1;; ++tries) {
        bool changed = false;
        hr_tensorfile_close(table);
        int status = describe_many(work, &changed);
        if (!changed || tries == TABLE_MAX_TRIES)
            return status;
    }
}
