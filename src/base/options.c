#include "base/options.h"

#include <errno.h>
#include <string.h>

#include "headrace/headrace.h"

enum {
    LARGEST_OPTIONS = 4096
};

int hr_options_copy(void *to, size_t size, const void *from, const char *type) {
    if (!from)
        return 0;
    uint32_t given = *(const uint32_t *)from;
    if (given < 2 * sizeof given || given > LARGEST_OPTIONS)
        return hr_set_error(-EINVAL, "%s.size is %u: start from its _INIT macro", type, given);
    for (size_t i = size; i < given; ++i)
        if (((const char *)from)[i])
            return hr_set_error(-EINVAL, "%s sets a field that Headrace %s does not have", type,
                                HR_VERSION);
    memcpy(to, from, size < given ? size : given);
    return 0;
}
