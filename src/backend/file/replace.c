/* Replacing a file whole: the one way that the library's users, the command and Python have. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "backend/file/file.h"
#include "backend/file/handle.h"
#include "backend/file/permissions.h"
#include "backend/file/snapshot/folder.h"
#include "backend/file/writer_lock.h"
#include "base/clock.h"

enum {
    KNOWN_FLAGS = HR_REPLACE_NOTHING | HR_REPLACE_NAMED,
    PRIVATE_MODE = S_IRUSR | S_IWUSR,
    MAX_LINKS = 40 /* as in Linux */
};

struct hr_replacement {
    unsigned flags;
    int descriptor;
    hr_handle *handle;
    hr_permissions permissions;
    bool named; /* `temporary` exists */
    char path[PATH_MAX];
    char folder[PATH_MAX]; /* ends in a slash */
    char temporary[PATH_MAX];
    char name[]; /* as the caller gave it */
};

static int cannot_write(int error, const char *name) {
    return hr_set_error(-error, "cannot write %s: %s", name, strerror(error));
}

/* Whether the links from `start` on lead into /proc, as /dev/stdout does. There a name stands for a
 * file that someone holds open. */
static bool leads_into_proc(const char *start) {
    char path[2 * PATH_MAX];
    snprintf(path, PATH_MAX, "%s", start);
    for (int links = 0; links < MAX_LINKS && strlen(path) < PATH_MAX; ++links) {
        char target[PATH_MAX];
        struct statfs system;
        ssize_t bytes = readlink(path, target, sizeof target - 1);
        char *slash = strrchr(path, '/');
        char *file = slash ? slash + 1 : path;
        memcpy(file, ".", sizeof ".");
        if (statfs(path, &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
            return true;
        if (bytes <= 0)
            break;
        *(char *)mempcpy(*target == '/' ? path : file, target, (size_t)bytes) = '\0';
    }
    return false;
}

/* Checks that the file at `path`, if there is one, may be replaced, and inherits its permissions.
 * Unless `*lock` is left at -1, it is a descriptor that keeps writers out. */
static int check_old(hr_replacement *self, const char *path, const char *name, int *lock) {
    struct stat link;
    struct stat old;
    int absence = lstat(path, &link) ? errno : 0;
    if (absence && absence != ENOENT)
        return cannot_write(absence, name);
    int status = hr_refuse_if_snapshots(path, self->flags & HR_REPLACE_NOTHING ? -EEXIST : -EBUSY);
    if (status || absence)
        return status;
    if (self->flags & HR_REPLACE_NOTHING)
        return cannot_write(EEXIST, name);
    if (S_ISLNK(link.st_mode) && leads_into_proc(path))
        return hr_set_error(-ENOTSUP, "cannot replace %s: it stands for an open descriptor", name);
    if (stat(path, &old) != 0)
        return errno == ENOENT ? 0 : cannot_write(errno, name);
    if (S_ISDIR(old.st_mode))
        return cannot_write(EISDIR, name);
    if (!S_ISREG(old.st_mode))
        return hr_set_error(-ENOTSUP, "cannot replace %s: it is not a regular file", name);
    /* A link's target stays, so its being read-only protects nothing here. */
    if (S_ISLNK(link.st_mode)) {
        old.st_mode |= S_IWUSR;
        old.st_uid = link.st_uid;
    } else if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 && errno != ENOENT) {
        return cannot_write(errno, name);
    }
    int descriptor = hr_open_private(path, O_RDONLY | O_NONBLOCK, 0);
    if (descriptor == -EMFILE || descriptor == -ENFILE || descriptor == -ENOMEM)
        return cannot_write(-descriptor, name);
    if (descriptor >= 0 && hr_lock_out_writers(*lock = descriptor) == -EBUSY)
        return hr_set_error(-EBUSY, "cannot replace %s: a table or store has it open for writing",
                            name);
    int error = hr_permissions_inherit(&self->permissions, path, &old);
    return error ? cannot_write(error, name) : 0;
}

static void release_old(int lock) {
    if (lock < 0)
        return;
    hr_unlock(lock);
    close(lock);
}

/* Returns false, with errno set, if the name is too long. */
static bool draw_name(const hr_replacement *self, char path[PATH_MAX]) {
    uint64_t tag = 0;
    if (getrandom(&tag, sizeof tag, GRND_NONBLOCK) != sizeof tag)
        tag = hr_now() * (uint64_t)gettid();
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s.headrace-%016" PRIx64, self->folder, tag) < PATH_MAX;
}

/* Returns a descriptor or a negative errno. `path` is left empty if the file has no name. */
static int create_file(const hr_replacement *self, mode_t mode, char path[PATH_MAX]) {
    *path = '\0';
    int descriptor = self->flags & HR_REPLACE_NAMED
                         ? -1
                         : hr_open_private(self->folder, O_TMPFILE | O_RDWR, mode);
    /* Only /proc can give it a name later. */
    if (descriptor >= 0 && access(hr_path_of_descriptor(descriptor).text, F_OK) == 0)
        return descriptor;
    if (descriptor >= 0)
        close(descriptor);
    return draw_name(self, path) ? hr_open_private(path, O_RDWR | O_CREAT | O_EXCL, mode) : -errno;
}

/* The mode that the umask, or the folder's default ACL, gives a new file. Only making one tells. */
static int find_usual_mode(const hr_replacement *self, mode_t *mode) {
    char path[PATH_MAX];
    int descriptor = create_file(self, DEFFILEMODE, path);
    if (descriptor < 0)
        return -descriptor;
    struct stat status;
    int error = fstat(descriptor, &status) ? errno : 0;
    *mode = error ? 0 : status.st_mode;
    close(descriptor);
    if (*path)
        unlink(path);
    return error;
}

static int find_place(hr_replacement *self) {
    char *absolute = NULL;
    int status = hr_absolute_path(self->name, &absolute);
    int bytes = snprintf(self->path, sizeof self->path, "%s", absolute ? absolute : self->name);
    free(absolute);
    if (status || bytes >= (int)sizeof self->path || !*self->name)
        return status ? status : cannot_write(*self->name ? ENAMETOOLONG : ENOENT, self->name);
    const char *slash = strrchr(self->path, '/');
    if (slash)
        memcpy(self->folder, self->path, (size_t)(slash + 1 - self->path));
    else
        memcpy(self->folder, "./", sizeof "./");
    return 0;
}

static int begin(hr_replacement *self) {
    int lock = -1;
    int status = find_place(self);
    if (!status)
        status = check_old(self, self->path, self->name, &lock);
    release_old(lock);
    if (status)
        return status;
    if ((self->descriptor = create_file(self, PRIVATE_MODE, self->temporary)) < 0)
        return cannot_write(-self->descriptor, self->name);
    self->named = *self->temporary;
    fchmod(self->descriptor, PRIVATE_MODE); /* whatever the umask, so that a store can open it */
    return hr_handle_of_file(self->descriptor, self->name, hr_replace_temporary(self),
                             &self->handle);
}

int hr_replace_begin(const char *path, unsigned flags, hr_replacement **replacement) {
    if (!path || !replacement || flags & ~(unsigned)KNOWN_FLAGS)
        return hr_set_error(-EINVAL, "hr_replace_begin: an argument is NULL, or a flag unknown");
    size_t name_bytes = strlen(path) + 1;
    hr_replacement *made = calloc(1, sizeof *made + name_bytes);
    if (!made)
        return cannot_write(ENOMEM, path);
    memcpy(made->name, path, name_bytes);
    made->flags = flags;
    made->descriptor = -1;
    int status = begin(made);
    if (status)
        hr_replace_end(made);
    else
        *replacement = made;
    return status;
}

int hr_replace_descriptor(const hr_replacement *replacement) {
    return replacement ? replacement->descriptor : -1;
}

const hr_handle *hr_replace_handle(const hr_replacement *replacement) {
    return replacement ? replacement->handle : NULL;
}

const char *hr_replace_temporary(const hr_replacement *replacement) {
    return replacement && replacement->named ? replacement->temporary : NULL;
}

int hr_replace_supersede(hr_replacement *replacement, const char *path) {
    if (!replacement || !path)
        return hr_set_error(-EINVAL, "hr_replace_supersede: an argument is NULL");
    int lock = -1;
    int status = check_old(replacement, path, path, &lock);
    release_old(lock);
    return status;
}

int hr_replace_limit(hr_replacement *replacement, const char *path) {
    if (!replacement || !path)
        return hr_set_error(-EINVAL, "hr_replace_limit: an argument is NULL");
    struct stat status;
    if (stat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
        hr_permissions_limit(&replacement->permissions, path, &status);
    return 0;
}

static int link_to(const hr_replacement *self, const char *path) {
    return linkat(AT_FDCWD, hr_path_of_descriptor(self->descriptor).text, AT_FDCWD, path,
                  AT_SYMLINK_FOLLOW);
}

/* Each of the next three returns 0 or an errno. */
static int take_free_path(hr_replacement *self) {
    if (!self->named)
        return link_to(self, self->path) ? errno : 0;
    if (renameat2(AT_FDCWD, self->temporary, AT_FDCWD, self->path, RENAME_NOREPLACE) == 0) {
        self->named = false;
        return 0;
    }
    /* NFS takes no flags, and some file systems have no links either. */
    if (errno != EEXIST && link(self->temporary, self->path) == 0)
        return 0;
    return errno == EEXIST || rename(self->temporary, self->path) ? errno : 0;
}

static int take_path(hr_replacement *self) {
    if (!self->named) {
        if (!draw_name(self, self->temporary) || link_to(self, self->temporary) != 0)
            return errno;
        self->named = true;
    }
    if (rename(self->temporary, self->path) != 0)
        return errno;
    self->named = false;
    return 0;
}

static int publish(hr_replacement *self) {
    mode_t usual = 0;
    int error = self->permissions.inherited ? 0 : find_usual_mode(self, &usual);
    if (error)
        return error;
    hr_permissions_apply(&self->permissions, self->descriptor, usual);
    return self->flags & HR_REPLACE_NOTHING ? take_free_path(self) : take_path(self);
}

/* The data is synced before the old file is locked, so that a writer never waits that long. */
int hr_replace_commit(hr_replacement *replacement) {
    if (!replacement)
        return hr_set_error(-EINVAL, "hr_replace_commit: the replacement is NULL");
    if (fdatasync(replacement->descriptor) != 0)
        return cannot_write(errno, replacement->name);
    int lock = -1;
    int status = check_old(replacement, replacement->path, replacement->name, &lock);
    int error = status ? 0 : publish(replacement);
    release_old(lock);
    if (!status && !error) {
        hr_permissions_give_away(&replacement->permissions, replacement->descriptor);
        error = hr_sync_new_file(replacement->descriptor, replacement->path);
    }
    return error ? cannot_write(error, replacement->name) : status;
}

void hr_replace_end(hr_replacement *replacement) {
    if (!replacement)
        return;
    hr_handle_free(replacement->handle);
    if (replacement->descriptor >= 0)
        close(replacement->descriptor);
    if (replacement->named)
        unlink(replacement->temporary);
    hr_permissions_free(&replacement->permissions);
    free(replacement);
}
