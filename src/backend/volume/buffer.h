/* The write buffer. Like a drive's cache, it ends a write as soon as it has a copy, and a flush
 * once all that came before is durable. One batch fills while a thread commits the other, so small
 * writes join into whole rows, and many share the cost of a transaction. */
#ifndef HEADRACE_BACKEND_VOLUME_BUFFER_H
#define HEADRACE_BACKEND_VOLUME_BUFFER_H

#include "backend/volume/volume.h"

typedef enum hr_buffered {
    HR_BUFFERED_NOT,
    HR_BUFFERED_PARTLY,
    HR_BUFFERED_WHOLLY
} hr_buffered;

int hr_buffer_start(hr_drives *pool);

/* Every volume has been flushed. */
void hr_buffer_stop(hr_drives *pool);

/* These two never wait. */
void hr_buffer_write(hr_volume *volume, hr_io *io);
void hr_buffer_flush(hr_volume *volume, hr_io *io);

/* Fills the read's buffer, if the write buffer has all of it. */
hr_buffered hr_buffer_read(hr_volume *volume, const hr_io *io);

/* Copies what the buffer has of `count` blocks over them. */
void hr_buffer_lay_over(hr_volume *volume, uint64_t first, uint32_t count, uint8_t *blocks);

#endif
