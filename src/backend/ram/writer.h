/* Writing a row tier's dirty lines to its back end, in address order and with neighbours merged. */
#ifndef HEADRACE_BACKEND_RAM_WRITER_H
#define HEADRACE_BACKEND_RAM_WRITER_H

#include "backend/ram/ram.h"

/* Belongs to one thread, which alone makes these calls. */
typedef struct hr_writer hr_writer;

/* Returns NULL if there is no memory. A pass needs no more, though it sorts better with it. */
hr_writer *hr_writer_create(hr_io_system *system);
void hr_writer_destroy(hr_writer *self);

/* Writes every line that is dirty now, and returns the first error. */
int hr_writer_run_pass(hr_writer *self, hr_ram *ram);

#endif
