/* Parsed safetensors headers and indexes, which the process shares and keeps for a while. Opening
 * each tensor of a file in turn then parses its header once. */
#ifndef TENSORFILE_HEADER_CACHE_H
#define TENSORFILE_HEADER_CACHE_H

#include <stdatomic.h>

#include "tensorfile/safetensors.h"

/* All but the last two fields stay as they are once it has been made. */
typedef struct parsed_header {
    char *text; /* the file's first `bytes` */
    size_t bytes;
    uint64_t file_bytes;
    bool is_index;
    tensor_list list;
    uint64_t version; /* the cache's own: hr_handle_version() of a file that had this header */
    atomic_uint references;
} parsed_header;

/* Returns the header of the file that has this version, or NULL if it must be read. `wanted` says
 * all but `text` and `list`. */
parsed_header *hr_header_cache_find(const parsed_header *wanted);

/* Parses `wanted->text`, unless the same has been parsed before. It frees that text or keeps it. */
int hr_header_cache_parse(const parsed_header *wanted, parsed_header **header);

/* For each header that the calls above have given. NULL is ignored. */
void hr_header_cache_release(parsed_header *header);

#endif
