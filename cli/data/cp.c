/* headrace cp */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "apps/common/job.h"
#include "apps/common/progress.h"
#include "apps/common/store_name.h"
#include "cli/data/commands.h"
#include "cli/data/cp_target.h"
#include "headrace/transfer.h"

static const char about[] =
    "Copies every byte of the store SRC to the store DST, and makes it durable.\n"
    "\n"
    "A file appears whole or not at all. Any other store is written in place, and one\n"
    "of fixed size, such as a block device, keeps its size and its bytes past the\n"
    "copy. DST may also be a folder, or - for standard output.";

enum {
    PIECE_BYTES = 16 << 20,
    PIECES = 4, /* Two are being read while two are being written. */
    READ_AHEAD = 2
};

typedef struct copy {
    job work;
    const char *from;
    const char *to;
    char path_in_folder[PATH_MAX];
    hr_store *source;
    hr_handle *source_files;
    cp_target target; /* or else work.output */
    uint64_t bytes;
    char *buffers;
    hr_transfer_ticket tickets[PIECES]; /* the last transfer of each buffer */
} copy;

typedef struct one_source {
    const copy *run;
    struct stat file;
} one_source;

static int refuse_same(const char *path, void *state) {
    const one_source *source = state;
    struct stat file;
    bool same_device = stat(path, &file) == 0 && S_ISBLK(file.st_mode) &&
                       S_ISBLK(source->file.st_mode) && file.st_rdev == source->file.st_rdev;
    if (!same_device && !output_refuse_input(path, &source->file, path))
        return 0;
    return hr_set_error(-EINVAL, "%s and %s are the same file, or have one in common",
                        source->run->from, source->run->to);
}

static int protect_source(const char *path, void *state) {
    one_source source = {.run = state};
    return stat(path, &source.file) ? 0
                                    : store_name_each_path(source.run->to, refuse_same, &source);
}

static int name_target(copy *run) {
    struct stat file;
    if (strcmp(run->to, "-") == 0 || stat(run->to, &file) != 0 || !S_ISDIR(file.st_mode))
        return 0;
    if (!store_name_is_path(run->from))
        return hr_set_error(-EISDIR, "%s is a folder, and %s has no file name to take there",
                            run->to, run->from);
    const char *slash = strrchr(run->from, '/');
    if (snprintf(run->path_in_folder, PATH_MAX, "%s/%s", run->to, slash ? slash + 1 : run->from) >=
        PATH_MAX)
        return hr_set_error(-ENAMETOOLONG, "the name of the copy in %s is too long", run->to);
    run->to = run->path_in_folder;
    return 0;
}

static int open_output(copy *run) {
    output *out = &run->work.output;
    int status = output_open(out, run->to);
    if (!status && isatty(fileno(out->stream)))
        return hr_set_error(-EINVAL, "the output is a terminal, and a store is not text");
    return status ? status : output_limit(out, run->from);
}

static int open_both(copy *run) {
    job *work = &run->work;
    int status = name_target(run);
    if (!status && strcmp(run->from, run->to) == 0)
        return hr_set_error(-EINVAL, "the source and the destination are the same, %s", run->to);
    if (status || (status = store_name_each_file(run->from, protect_source, run)) ||
        (status = hr_create(&work->settings, &work->context)) ||
        (status = hr_open(work->context, run->from, HR_READ, NULL, &run->source)) ||
        (status = hr_handle_of_store(run->source, &run->source_files)))
        return status;
    run->bytes = hr_store_size(run->source);
    struct stat file;
    if (!store_name_is_path(run->to) || (stat(run->to, &file) == 0 && S_ISBLK(file.st_mode)))
        return cp_target_open(&run->target, work->context, run->to, run->from, run->bytes);
    return open_output(run);
}

static hr_extent piece_of(const copy *run, hr_store *store, uint64_t index) {
    uint64_t offset = index * PIECE_BYTES;
    return (hr_extent){store, offset, MIN(run->bytes - offset, PIECE_BYTES),
                       run->buffers + index % PIECES * PIECE_BYTES};
}

/* Each waits for the last transfer of its piece's buffer. */
static int read_piece(copy *run, uint64_t index) {
    hr_transfer_ticket *ticket = &run->tickets[index % PIECES];
    hr_extent piece = piece_of(run, run->source, index);
    int status = hr_transfer_wait(run->work.context, *ticket);
    return status ? status
                  : hr_transfer_start(run->work.context, &piece, 1, HR_TRANSFER_READ, NULL, ticket,
                                      NULL);
}

static int write_piece(copy *run, uint64_t index) {
    hr_transfer_ticket *ticket = &run->tickets[index % PIECES];
    hr_extent piece = piece_of(run, run->target.store, index);
    int status = hr_transfer_wait(run->work.context, *ticket);
    progress_show("copying", piece.offset, run->bytes);
    if (status || !piece.store)
        return status ? status : output_write(&run->work.output, piece.buffer, piece.bytes);
    return hr_transfer_start(run->work.context, &piece, 1, HR_TRANSFER_WRITE, NULL, ticket, NULL);
}

static int copy_pieces(copy *run) {
    uint64_t count = howmany(run->bytes, PIECE_BYTES);
    int status = hr_alloc(run->work.context, HR_MEMORY_PINNED,
                          MIN(run->bytes, (uint64_t)PIECES * PIECE_BYTES), (void **)&run->buffers);
    for (uint64_t next = 0; !status && next < count + READ_AHEAD; ++next) {
        if (next < count)
            status = read_piece(run, next);
        if (!status && next >= READ_AHEAD)
            status = write_piece(run, next - READ_AHEAD);
    }
    for (int i = 0; !status && i < PIECES; ++i)
        status = hr_transfer_wait(run->work.context, run->tickets[i]);
    if (status || (status = job_check_input(run->source_files, run->from)))
        return status;
    return run->target.store ? cp_target_finish(&run->target, run->bytes)
                             : output_commit(&run->work.output);
}

static void summarise(const copy *run) {
    fprintf(stderr, "device: %s\n", hr_device_name(run->work.context));
    fprintf(stderr, "from:   %s\n", hr_store_explain(run->source));
    if (run->target.store)
        fprintf(stderr, "to:     %s\n", hr_store_explain(run->target.store));
    uint64_t size = hr_store_size(run->target.store);
    if (size > run->bytes)
        fprintf(stderr, "kept:   the last %" PRIu64 " bytes, as its size is fixed\n",
                size - run->bytes);
    fprintf(stderr, "done:   %" PRIu64 " bytes in %.2f s\n", run->bytes, job_seconds(&run->work));
}

int cp_main(int argc, char **argv) {
    copy run = {0};
    job *work = &run.work;
    job_init(work);
    job_use_small_cache(work); /* Only a last, partial line goes through it. */
    const char *operands[2] = {NULL};
    const command_spec command = {.name = "headrace cp",
                                  .usage = "SRC DST [OPTIONS]",
                                  .about = about,
                                  .options = work->options,
                                  .operands = operands,
                                  .min_operands = 2,
                                  .max_operands = 2};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    run.from = operands[0];
    run.to = operands[1];
    job_start_clock(work);
    if (!(status = open_both(&run)))
        status = copy_pieces(&run);
    if (!job_report(status) && !work->quiet)
        summarise(&run);
    /* Transfers may still be using the buffers. */
    if (status)
        hr_abort(work->context);
    cp_target_end(&run.target, status != 0);
    hr_close(run.source);
    hr_handle_free(run.source_files);
    hr_free(work->context, run.buffers);
    return job_end(work, status);
}
