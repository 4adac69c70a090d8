/* One executor's bounce buffers, for O_DIRECT transfers that are not aligned: runs of chunks in a
 * fixed arena, whose pages cost memory only once they have been used. */
#ifndef HEADRACE_IO_BOUNCE_H
#define HEADRACE_IO_BOUNCE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    HR_BOUNCE_ALIGNMENT = 4096,
    HR_BOUNCE_CHUNK_BYTES = 16 * 1024,
    HR_BOUNCE_CHUNKS = 256,
    HR_BOUNCE_BYTES = HR_BOUNCE_CHUNKS * HR_BOUNCE_CHUNK_BYTES
};

typedef struct hr_bounce {
    char *arena;
    bool taken[HR_BOUNCE_CHUNKS];
} hr_bounce;

/* Returns false if there is no memory. */
bool hr_bounce_init(hr_bounce *bounce);
void hr_bounce_destroy(hr_bounce *bounce);

/* Returns NULL if there is no room until something has been given back. */
void *hr_bounce_take(hr_bounce *bounce, uint32_t bytes);
void hr_bounce_give_back(hr_bounce *bounce, const void *buffer, uint32_t bytes);

#endif
