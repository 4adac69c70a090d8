#include "apps/common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "apps/common/signals.h"
#include "apps/common/store_name.h"
#include "tensorfile/files.h"

/* Only where the file system cannot make a file with no name. */
static char temporary_path[PATH_MAX];
static atomic_bool temporary_exists;

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, 0};

/* The process then dies of the signal, as its parent expects. */
static void end_on_signal(int number) {
    if (atomic_load(&temporary_exists))
        unlink(temporary_path);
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

static int write_error(const output *out) {
    return file_error("write", is_dash(out->name) ? "standard output" : out->name);
}

static int begin_replacement(output *out) {
    sigset_t signals;
    sigset_t before;
    catch_signals(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    int status = hr_replace_begin(out->name, 0, &out->replacement);
    const char *name = hr_replace_temporary(out->replacement);
    if (name)
        snprintf(temporary_path, sizeof temporary_path, "%s", name);
    atomic_store(&temporary_exists, name != NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static int open_as_it_is(const output *out) {
    struct stat file;
    struct stat standard;
    bool exists = look_at(out->name, &file);
    /* Opening standard output anew would lose its position, and fails for a socket. */
    if (is_dash(out->name) || (exists && look_at("-", &standard) && is_same_file(&file, &standard)))
        return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return open(out->name,
                O_WRONLY | O_CLOEXEC | O_NOCTTY | (exists && S_ISREG(file.st_mode) ? O_APPEND : 0));
}

int output_open(output *out, const char *name) {
    *out = (output){.name = name};
    int status = is_dash(name) ? -ENOTSUP : begin_replacement(out);
    if (status && status != -ENOTSUP)
        return status;
    int descriptor = status ? open_as_it_is(out)
                            : fcntl(hr_replace_descriptor(out->replacement), F_DUPFD_CLOEXEC, 0);
    if (descriptor >= 0 && (out->stream = fdopen(descriptor, "w")))
        return 0;
    status = write_error(out);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

static int limit_by(const char *path, void *replacement) {
    return hr_replace_limit(replacement, path);
}

int output_limit(output *out, const char *store_name) {
    return out->replacement ? store_name_each_file(store_name, limit_by, out->replacement) : 0;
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
    FILE *stream = out->stream;
    out->stream = NULL;
    if (fclose(stream))
        return write_error(out);
    return out->replacement ? hr_replace_commit(out->replacement) : 0;
}

void output_discard(output *out) {
    if (out->stream)
        fclose(out->stream);
    hr_replace_end(out->replacement);
    out->stream = NULL;
    out->replacement = NULL;
    /* The flag falls last, as a signal on another thread may end the process at any point. */
    atomic_store(&temporary_exists, false);
}
