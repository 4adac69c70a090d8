#include "base/host.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    GROUP_LIST_BYTES = 16 << 10,
    SETTING_BYTES = 64,
    STATISTICS_BYTES = 8 << 10
};

#define UNLIMITED UINT64_MAX

/* Returns the limit that one group sets. */
typedef uint64_t limit_reader(const char *group);

const char *hr_system_root(void) {
    const char *root = secure_getenv("HEADRACE_SYSTEM_ROOT");
    return root ? root : "";
}

/* Returns "" for a file that cannot be read. */
static char *read_text(const char *folder, const char *name, char *text, size_t size) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    if (descriptor >= 0)
        close(descriptor);
    text[MAX(length, 0)] = '\0';
    return text;
}

/* Version 2 writes "max" for no limit, and version 1 writes -1 or a huge number. */
static uint64_t limit_in(const char *text) {
    long long number = strtoll(text, NULL, 10);
    return number > 0 ? (uint64_t)number : UNLIMITED;
}

static uint64_t read_limit(const char *group, const char *name) {
    char text[SETTING_BYTES];
    return limit_in(read_text(group, name, text, sizeof text));
}

static uint64_t memory_limit(const char *group) {
    uint64_t first = read_limit(group, "memory.limit_in_bytes");
    uint64_t second = read_limit(group, "memory.max");
    return MIN(first, second);
}

/* The number after `key`, which starts a line of the text, or 0. */
static uint64_t number_after(const char *text, const char *key) {
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

/* A group's use includes its share of the page cache, which Linux takes back as it needs to. */
static uint64_t memory_room(const char *group) {
    uint64_t limit = memory_limit(group);
    if (limit >= (uint64_t)INT64_MAX / 2)
        return UNLIMITED;
    char text[STATISTICS_BYTES];
    uint64_t used = number_after(read_text(group, "memory.current", text, sizeof text), "");
    used += number_after(read_text(group, "memory.usage_in_bytes", text, sizeof text), "");
    read_text(group, "memory.stat", text, sizeof text);
    bool first_version = strstr(text, "\ntotal_active_file ");
    uint64_t cached =
        number_after(text, first_version ? "\ntotal_active_file " : "\nactive_file ") +
        number_after(text, first_version ? "\ntotal_inactive_file " : "\ninactive_file ");
    used -= MIN(cached, used);
    return limit - MIN(used, limit);
}

static uint64_t core_limit(const char *group) {
    char text[SETTING_BYTES];
    const char *blank = strchr(read_text(group, "cpu.max", text, sizeof text), ' ');
    uint64_t quota = blank ? limit_in(text) : read_limit(group, "cpu.cfs_quota_us");
    uint64_t period = blank ? limit_in(blank) : read_limit(group, "cpu.cfs_period_us");
    return quota == UNLIMITED || period == UNLIMITED ? UNLIMITED : howmany(quota, period);
}

/* A group is bound by its parents too. In a container, the hierarchy may be mounted from the
 * container's own group down, and then only the top of the path exists. */
static uint64_t min_above(const char *hierarchy, const char *group, limit_reader *limit_of) {
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", hr_system_root(), hierarchy);
    /* Such a group lies outside the part that is mounted. */
    if ((size_t)top + strlen(group) >= sizeof folder || strncmp(group, "/..", strlen("/..")) == 0)
        return UNLIMITED;
    memcpy(folder + top, group, strlen(group) + 1);
    uint64_t minimum = UNLIMITED;
    for (;;) {
        uint64_t limit = limit_of(folder);
        minimum = MIN(minimum, limit);
        char *slash = strrchr(folder + top, '/');
        if (!slash)
            return minimum;
        *slash = '\0';
    }
}

static bool is_listed(const char *word, char *list) {
    for (const char *item; (item = strsep(&list, ","));)
        if (strcmp(item, word) == 0)
            return true;
    return false;
}

/* Each line is NUMBER:CONTROLLERS:GROUP, and that of version 2 names no controller. */
static uint64_t min_limit(const char *controller, limit_reader *limit_of) {
    char text[GROUP_LIST_BYTES];
    char *lines = read_text(hr_system_root(), "proc/self/cgroup", text, sizeof text);
    uint64_t minimum = UNLIMITED;
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        const char *hierarchy = line && *controllers ? controller : "";
        if (line && is_listed(hierarchy, controllers)) {
            uint64_t limit = min_above(hierarchy, line, limit_of);
            minimum = MIN(minimum, limit);
        }
    }
    return minimum;
}

uint32_t hr_core_count(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = min_limit("cpu", core_limit);
    return cores > 0 ? (uint32_t)MIN((uint64_t)cores, quota) : 1;
}

uint64_t hr_memory_bytes(void) {
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = min_limit("memory", memory_limit);
    return MIN(installed, limit);
}

uint64_t hr_memory_available(void) {
    char text[STATISTICS_BYTES];
    const char *key = "\nMemAvailable:";
    uint64_t machine = strstr(read_text(hr_system_root(), "proc/meminfo", text, sizeof text), key)
                           ? number_after(text, key) << 10
                           : (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t group = min_limit("memory", memory_room);
    return MIN(machine, group);
}
