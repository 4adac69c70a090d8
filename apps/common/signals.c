#include "apps/common/signals.h"

#include <signal.h>
#include <stddef.h>

void signals_handle(const int *numbers, void (*handler)(int)) {
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    for (struct sigaction before; *numbers; ++numbers)
        if (sigaction(*numbers, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(*numbers, &action, NULL);
}
