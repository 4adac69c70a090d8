#include "backend/volume/window.h"

#include <inttypes.h>

#include "backend/volume/holding.h"

/* `part` is "OFFSET+BYTES", and is cut up. */
static int narrow(hr_window *window, const char *name, char *part) {
    const hr_volume *volume = window->volume;
    const char *offset = strsep(&part, "+");
    if (!part || hr_parse_size(offset, &window->offset) || hr_parse_size(part, &window->bytes) ||
        !window->bytes)
        return hr_set_error(-EINVAL,
                            "'%s' is not of the form NAME@OFFSET+BYTES, such as %s@0+64MiB, with "
                            "at least one byte",
                            name, volume->entry.name);
    if (window->offset > volume->entry.bytes ||
        window->bytes > volume->entry.bytes - window->offset)
        return hr_set_error(-EINVAL, "'%s' reaches beyond the volume's %" PRIu64 " bytes", name,
                            volume->entry.bytes);
    uint64_t end = window->offset + window->bytes;
    if (window->offset % volume->stripe_bytes ||
        (end % volume->stripe_bytes && end != volume->entry.bytes))
        return hr_set_error(-EINVAL,
                            "'%s' is not whole stripes: it must start at a multiple of %u bytes, "
                            "and end at one or where the volume does",
                            name, volume->stripe_bytes);
    window->range.first = window->offset / volume->stripe_bytes;
    window->range.end = howmany(end, volume->stripe_bytes);
    return 0;
}

int hr_window_find(const hr_drives *pool, const char *name, hr_window *window) {
    char *copy = strdup(name);
    if (!copy)
        return hr_no_memory();
    char *part = copy;
    hr_volume *volume = hr_volume_find(pool, strsep(&part, "@"));
    int status = -ENOENT;
    if (volume) {
        *window = (hr_window){volume, 0, volume->entry.bytes, hr_whole_volume(volume)};
        status = part ? narrow(window, name, part) : 0;
    }
    free(copy);
    return status;
}
