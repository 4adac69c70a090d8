/* What the layers of one store name share while it is being opened, and each layer's way in. */
#ifndef HEADRACE_BACKEND_OPENING_H
#define HEADRACE_BACKEND_OPENING_H

#include <sys/stat.h>

#include "backend/backend.h"

/* O_DIRECT writes and stripe units come in multiples of this. */
enum {
    HR_BLOCK_BYTES = 4096
};

enum {
    HR_MAX_LAYERS = 8
};

typedef struct hr_opening {
    uint32_t depth;
    uint32_t file_count;
    uint32_t created_count;
    struct hr_opened_file *files;
    struct hr_stripe *stripe; /* the innermost one whose members are being opened */
} hr_opening;

/* Opens a layer from what follows its prefix. Sets hr_last_error() on failure. */
typedef int hr_opener(hr_opening *opening, const char *name, const hr_backend_request *request,
                      hr_backend **backend);

hr_opener hr_open_layer; /* any name, prefix included */
hr_opener hr_open_file;
hr_opener hr_open_simulated;
hr_opener hr_open_striped;
hr_opener hr_open_volume;
hr_opener hr_open_nbd; /* the whole URI */

/* Refuses a file that the name has reached before. One that was `created` is removed again if the
 * name as a whole fails to open, this call included. */
int hr_opening_add_file(hr_opening *opening, const char *path, const struct stat *status,
                        bool created);

/* Follows `inner` to its end. */
hr_backend *hr_innermost_layer(hr_backend *backend);

/* For a layer to call on the back end beneath it, which need not have these operations. */
void hr_abort_layer(hr_backend *backend);
int hr_resize_layer(hr_backend *backend, uint64_t bytes);
void hr_diagnose_layer(hr_backend *backend, char *text, size_t size);

/* Adds to the back end's explanation. What does not fit is cut, and ends in "...". */
void hr_explain(hr_backend *backend, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
