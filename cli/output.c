#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "formats/files.h"
#include "headrace/headrace.h"
#include "signals.h"

enum {
    MOST_LINKS = 40 /* as in Linux */
};

static char temporary_path[PATH_MAX];
static atomic_bool temporary_exists;

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, 0};

static void remove_temporary(void) {
    /* The flag falls last, as a signal on another thread may end the process at any point. */
    if (atomic_load(&temporary_exists))
        unlink(temporary_path);
    atomic_store(&temporary_exists, false);
}

/* The process then dies of the signal, as its parent expects. */
static void end_on_signal(int number) {
    remove_temporary();
    signal(number, SIG_DFL);
    raise(number);
}

/* Catches the signals that are not ignored, as under nohup, and gives the set of them all. */
static void catch_signals(sigset_t *set) {
    signals_handle(ending_signals, end_on_signal);
    sigemptyset(set);
    for (const int *number = ending_signals; *number; ++number)
        sigaddset(set, *number);
}

static bool is_same_file(const struct stat *left, const struct stat *right) {
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino;
}

static bool is_dash(const char *name) {
    return strcmp(name, "-") == 0;
}

static bool look_at(const char *name, struct stat *file) {
    return (is_dash(name) ? fstat(STDOUT_FILENO, file) : stat(name, file)) == 0;
}

int output_refuse_input(const char *name, const struct stat *input, const char *input_name) {
    struct stat file;
    bool holds_data = S_ISREG(input->st_mode) || S_ISBLK(input->st_mode);
    if (holds_data && look_at(name, &file) && is_same_file(&file, input))
        return hr_set_error(-EINVAL, "the output %s is the input %s; name another file", name,
                            input_name);
    return 0;
}

/* Writes the path of `name` in the folder of `neighbour`, which may be the same buffer as `path`.
 */
static bool path_beside(char *path, const char *neighbour, const char *name) {
    const char *slash = strrchr(neighbour, '/');
    size_t folder_bytes = slash && *name != '/' ? (size_t)(slash + 1 - neighbour) : 0;
    errno = ENAMETOOLONG;
    if (folder_bytes + strlen(name) >= PATH_MAX)
        return false;
    memmove(path, neighbour, folder_bytes);
    memcpy(path + folder_bytes, name, strlen(name) + 1);
    return true;
}

/* Follows links to the file that is meant, which need not exist. A link in /proc, as behind
 * /dev/fd/3, stands for a file that someone holds open: that leaves no target to replace. */
static bool find_target(output *out) {
    if (!path_beside(out->target, "", out->name))
        return false;
    for (int links = 0; links < MOST_LINKS; ++links) {
        char link[PATH_MAX];
        char folder[PATH_MAX];
        struct statfs system;
        ssize_t bytes = readlink(out->target, link, sizeof link - 1);
        if (bytes < 0)
            return errno == EINVAL || errno == ENOENT;
        link[bytes] = '\0';
        if (path_beside(folder, out->target, ".") && statfs(folder, &system) == 0 &&
            system.f_type == PROC_SUPER_MAGIC) {
            *out->target = '\0';
            return true;
        }
        if (!path_beside(out->target, out->target, link))
            return false;
    }
    errno = ELOOP;
    return false;
}

/* Gives a descriptor, or -1 with errno set. `old` is the file to be replaced, or NULL. */
static int create_temporary(const output *out, const struct stat *old) {
    if ((old && access(out->target, W_OK)) ||
        !path_beside(temporary_path, out->target, ".headrace-XXXXXX"))
        return -1;
    sigset_t signals;
    sigset_t before;
    catch_signals(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    int descriptor = mkostemp(temporary_path, O_CLOEXEC);
    atomic_store(&temporary_exists, descriptor >= 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    mode_t mask = umask(0);
    umask(mask);
    /* This may fail: some file systems have no modes. */
    if (descriptor >= 0)
        fchmod(descriptor, old ? old->st_mode & ACCESSPERMS : DEFFILEMODE & ~mask);
    return descriptor;
}

static int open_descriptor(output *out) {
    struct stat file;
    struct stat standard;
    bool exists = look_at(out->name, &file);
    bool replaceable = !is_dash(out->name) && (!exists || S_ISREG(file.st_mode));
    if (replaceable && !find_target(out))
        return -1;
    if (*out->target)
        return create_temporary(out, exists ? &file : NULL);
    /* Opening standard output anew would lose its position, and fails for a socket. */
    if (is_dash(out->name) || (exists && look_at("-", &standard) && is_same_file(&file, &standard)))
        return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return open(out->name, O_WRONLY | O_CLOEXEC | O_NOCTTY | (replaceable ? O_APPEND : 0));
}

static int write_error(const output *out) {
    return file_error("write", is_dash(out->name) ? "standard output" : out->name);
}

int output_open(output *out, const char *name) {
    *out = (output){.name = name};
    int descriptor = open_descriptor(out);
    if (descriptor >= 0 && (out->stream = fdopen(descriptor, "w")))
        return 0;
    int status = write_error(out);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

int output_write(output *out, const void *data, size_t bytes) {
    return fwrite(data, 1, bytes, out->stream) == bytes ? 0 : write_error(out);
}

int output_print(output *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int bytes = vfprintf(out->stream, format, arguments);
    va_end(arguments);
    return bytes < 0 ? write_error(out) : 0;
}

int output_commit(output *out) {
    /* Some file systems report a full disk only when they are made to write. */
    if (fflush(out->stream) || (*out->target && fsync(fileno(out->stream))))
        return write_error(out);
    FILE *stream = out->stream;
    out->stream = NULL;
    if (fclose(stream) || (*out->target && rename(temporary_path, out->target)))
        return write_error(out);
    atomic_store(&temporary_exists, false);
    return 0;
}

void output_discard(output *out) {
    if (out->stream)
        fclose(out->stream);
    out->stream = NULL;
    remove_temporary();
}
