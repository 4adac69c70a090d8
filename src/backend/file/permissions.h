/* Who may use a new file: nobody who could not use what it replaces or copies. */
#ifndef HEADRACE_BACKEND_FILE_PERMISSIONS_H
#define HEADRACE_BACKEND_FILE_PERMISSIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct hr_permissions {
    bool inherited; /* The next five are those of the first file that was inherited from. */
    uid_t owner;
    gid_t group;
    mode_t mode;
    void *acl; /* as the extended attribute has it, or NULL */
    size_t acl_bytes;

    bool limited;
    gid_t limit_group;     /* that of the first file that was inherited from or is a limit */
    mode_t denied;         /* what some file withholds, if the new one has that group, */
    mode_t denied_outside; /* and if it has another */
} hr_permissions;

/* Both start from zeros. `status` is that of `path`. The first returns 0 or an errno. */
int hr_permissions_inherit(hr_permissions *permissions, const char *path,
                           const struct stat *status);
void hr_permissions_limit(hr_permissions *permissions, const char *path, const struct stat *status);

/* Sets those of a file that so far only its owner can use. Without a file to inherit from, they
 * start from `usual`. A file system that has no such things keeps its own. */
void hr_permissions_apply(const hr_permissions *permissions, int descriptor, mode_t usual);

/* Gives the file the old one's owner, if the caller may. After that it may be unable to link it. */
void hr_permissions_give_away(const hr_permissions *permissions, int descriptor);

void hr_permissions_free(hr_permissions *permissions);

#endif
