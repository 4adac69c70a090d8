/* Programs that the command runs. They lie in its own folder: in a build, an installed prefix and
 * a Python environment alike. */
#ifndef CLI_COMPANION_H
#define CLI_COMPANION_H

#include <limits.h>

/* Finds the program called `name`. Returns 0, or a negative errno with hr_last_error(). */
int companion_find(const char *name, char path[PATH_MAX]);

/* `headrace bench`: becomes headrace-bench. Returns an exit status only if it cannot. */
int companion_bench(int argc, char **argv);

#endif
