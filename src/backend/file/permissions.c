#include "backend/file/permissions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    CLASS_BITS = 3,
    MAX_ACL_BYTES = 4096 /* about 500 entries */
};

static const char acl_name[] = "system.posix_acl_access";

/* For a file of another group, where anybody may have moved between "group" and "others". */
static mode_t mode_for_another_group(mode_t mode) {
    mode_t both = mode & mode >> CLASS_BITS & S_IRWXO;
    return (mode & S_IRWXU) | both << CLASS_BITS | both;
}

static bool has_acl(const char *path) {
    return getxattr(path, acl_name, NULL, 0) > 0;
}

/* Under an ACL that is not passed on, the group's bits are only a mask, and "others" leaves out the
 * users whom the ACL names. So such a file leaves the new one to its owner. */
static void add_limit(hr_permissions *permissions, const struct stat *status, bool loses_acl) {
    if (!permissions->limited)
        permissions->limit_group = status->st_gid;
    permissions->limited = true;
    mode_t mode = status->st_mode | S_IRWXU;
    if (loses_acl)
        mode = S_IRWXU;
    mode_t outside = mode_for_another_group(mode);
    permissions->denied |= ~(status->st_gid == permissions->limit_group ? mode : outside);
    permissions->denied_outside |= ~outside;
}

void hr_permissions_limit(hr_permissions *permissions, const char *path,
                          const struct stat *status) {
    add_limit(permissions, status, has_acl(path));
}

int hr_permissions_inherit(hr_permissions *permissions, const char *path,
                           const struct stat *status) {
    char acl[MAX_ACL_BYTES];
    ssize_t found = getxattr(path, acl_name, acl, sizeof acl);
    bool too_long = found < 0 && errno == ERANGE;
    size_t bytes = found > 0 ? (size_t)found : 0;
    if (!permissions->inherited) {
        if (bytes && !(permissions->acl = malloc(bytes)))
            return ENOMEM;
        if (bytes)
            memcpy(permissions->acl, acl, bytes);
        permissions->acl_bytes = bytes;
        permissions->inherited = true;
        permissions->owner = status->st_uid;
        permissions->group = status->st_gid;
        permissions->mode = status->st_mode;
    }
    bool same_acl =
        bytes == permissions->acl_bytes && (!bytes || memcmp(acl, permissions->acl, bytes) == 0);
    add_limit(permissions, status, too_long || !same_acl);
    return 0;
}

void hr_permissions_apply(const hr_permissions *permissions, int descriptor, mode_t usual) {
    mode_t mode = permissions->inherited ? permissions->mode : usual;
    bool group_kept = false;
    if (permissions->inherited) {
        group_kept = fchown(descriptor, (uid_t)-1, permissions->group) == 0;
        fremovexattr(descriptor, acl_name); /* which the folder may have given it */
    }
    struct stat made;
    bool same_group = fstat(descriptor, &made) == 0 && made.st_gid == permissions->limit_group;
    mode_t denied = same_group ? permissions->denied : permissions->denied_outside;
    /* Setting an ACL sets the mode too, which no limit could then narrow in time. */
    if (permissions->acl &&
        (!group_kept || mode & denied & ACCESSPERMS ||
         fsetxattr(descriptor, acl_name, permissions->acl, permissions->acl_bytes, 0) != 0))
        mode &= S_IRWXU;
    fchmod(descriptor, mode & ~denied & ACCESSPERMS);
}

void hr_permissions_give_away(const hr_permissions *permissions, int descriptor) {
    if (permissions->inherited && permissions->owner != geteuid())
        (void)!fchown(descriptor, permissions->owner, (gid_t)-1);
}

void hr_permissions_free(hr_permissions *permissions) {
    free(permissions->acl);
}
