/* Giving a writer's range histories of its own.
 *
 * A part that reaches beyond the range is split at the range's ends. Each piece gets a copy of
 * every log, with its own records and digests. The old part counts until a file named "split" in
 * its folder says that the pieces are complete, and is then removed. So after a crash, the next
 * writer removes either the pieces or the old part.
 *
 * Splitting reads the old part once, or once more for each snapshot if an end is not a multiple
 * of 8 bytes. The pieces stay apart until their snapshots are all deleted, and cost their writer
 * a thread and three descriptors each. */
#ifndef HEADRACE_BACKEND_FILE_SNAPSHOT_SPLIT_H
#define HEADRACE_BACKEND_FILE_SNAPSHOT_SPLIT_H

#include "backend/file/file.h"

/* Afterwards, each part that has logs lies wholly inside the file's range or wholly outside it. The
 * caller has the lock on the parts, unless there `are_no_locks`. `name` is the file's own. */
int hr_split_at_range(hr_file *file, const char *name, bool are_no_locks);

#endif
