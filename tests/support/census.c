#include "support/census.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    POLL_MICROSECONDS = 500,
    MAX_NAPS = 4000,
    DOTS = 2 /* the entries "." and ".." */
};

census census_take(void) {
    census now = {.threads = count_entries("/proc/self/task") - DOTS};
    DIR *list = opendir("/proc/self/fd");
    if (!list)
        abort();
    for (const struct dirent *entry; (entry = readdir(list));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        struct stat file;
        if (*entry->d_name == '.' || descriptor == dirfd(list) || fstat(descriptor, &file))
            continue;
        ++now.descriptors;
        now.pipes += S_ISFIFO(file.st_mode);
        now.files +=
            pattern_word(pattern_word(pattern_word(descriptor) + file.st_dev) + file.st_ino);
    }
    closedir(list);
    return now;
}

int count_threads(int expected) {
    for (int naps = 0;; ++naps) {
        int threads = count_entries("/proc/self/task") - DOTS;
        if (threads <= expected || naps == MAX_NAPS)
            return threads;
        usleep(POLL_MICROSECONDS);
    }
}

/* In the kernel's own pages, whatever large_pages.c has sysconf() say. */
uint64_t resident_bytes(void) {
    char text[256] = "";
    assert_true(read_file("/proc/self/statm", text, sizeof text) > 0);
    return strtoull(text + strcspn(text, " "), NULL, 10) * getauxval(AT_PAGESZ);
}

void assert_nothing_left(census before) {
    assert_in_range(count_threads(before.threads), 1, before.threads);
    census now = census_take();
    assert_int_equal(now.descriptors, before.descriptors);
    assert_int_equal(now.files, before.files);
}
