#include "tensorfile/name_list.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/store_kind.h"
#include "tensorfile/files.h"
#include "tensorfile/numbering.h"

enum {
    FIRST_ROOM = 16
};

static const char digits[] = "0123456789";
static const char wildcards[] = "*?[";

int hr_name_list_add(name_list *list, const char *text, size_t origin) {
    if (list->count == list->room) {
        size_t room = MAX(2 * list->room, FIRST_ROOM);
        listed_name *names = reallocarray(list->names, room, sizeof *names);
        if (!names)
            return hr_set_error(-ENOMEM, "out of memory for a list of %zu parts", room);
        list->names = names;
        list->room = room;
    }
    char *copy = strdup(text);
    if (!copy)
        return hr_set_error(-ENOMEM, "out of memory for the names of parts");
    list->names[list->count++] = (listed_name){copy, origin};
    return 0;
}

void hr_name_list_free(name_list *list) {
    while (list->count)
        free(list->names[--list->count].text);
    free(list->names);
    *list = (name_list){0};
}

bool hr_is_pattern(const char *name) {
    return strpbrk(name, wildcards) != NULL;
}

/* strverscmp() would put 010 before 9. With `by_value` false, all numbers count as the same. */
static int compare_texts(const char *left, const char *right, bool by_value) {
    while (*left && *right) {
        if (!strspn(left, digits) || !strspn(right, digits)) {
            if (*left != *right)
                break;
            ++left, ++right;
            continue;
        }
        left += strspn(left, "0");
        right += strspn(right, "0");
        size_t length = strspn(left, digits);
        size_t other = strspn(right, digits);
        int order = length != other ? (length < other ? -1 : 1) : strncmp(left, right, length);
        if (order && by_value)
            return order;
        left += length;
        right += other;
    }
    return (unsigned char)*left - (unsigned char)*right;
}

static int compare_names(const void *left_name, const void *right_name) {
    const listed_name *left = left_name;
    const listed_name *right = right_name;
    int order = compare_texts(left->text, right->text, true);
    order = order ? order : strcmp(left->text, right->text);
    return order ? order : (left->origin > right->origin) - (left->origin < right->origin);
}

void hr_name_list_sort(name_list *list, size_t first) {
    qsort(list->names + first, list->count - first, sizeof *list->names, compare_names);
}

/* A folder that cannot be read may hold parts. */
static int stops_glob(const char *path, int error) {
    errno = error;
    return error != ENOENT && error != ENOTDIR && file_error("list", path);
}

static int add_matches(name_list *list, const char *pattern) {
    glob_t found = {0};
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): only with GLOB_TILDE */
    int outcome = glob(pattern, GLOB_NOSORT, stops_glob, &found);
    int status = outcome == GLOB_NOSPACE   ? hr_set_error(-ENOMEM, "out of memory for a glob")
                 : outcome == GLOB_ABORTED ? -EACCES
                                           : 0;
    for (size_t i = 0; !status && i < found.gl_pathc; ++i) {
        char path[PATH_MAX];
        const char *match = found.gl_pathv[i];
        bool plain = hr_store_kind_of(match, NULL) == HR_KIND_PATH;
        snprintf(path, sizeof path, "%s%s", plain ? "" : "./", match);
        status = hr_name_list_add(list, path, 0);
    }
    globfree(&found);
    return status;
}

/* Features beside their labels are no table, even if their rows are alike. */
static int add_folder(name_list *list, const char *folder) {
    char pattern[2UL * PATH_MAX + sizeof "/*.[nN][pP][yY]"];
    char *end = pattern;
    for (const char *at = folder; *at && at < folder + PATH_MAX; *end++ = *at++)
        if (strchr("*?[\\", *at))
            *end++ = '\\';
    stpcpy(end, end > pattern && end[-1] == '/' ? "*.[nN][pP][yY]" : "/*.[nN][pP][yY]");
    size_t first = list->count;
    int status = add_matches(list, pattern);
    if (status || list->count == first)
        return status ? status : hr_name_list_add(list, folder, 0);
    hr_name_list_sort(list, first);
    for (size_t i = first + 1; i < list->count; ++i)
        if (compare_texts(list->names[first].text, list->names[i].text, false) != 0)
            return hr_set_error(-EINVAL,
                                "%s and %s are not named as parts of one table; choose files with "
                                "a glob or a list",
                                list->names[first].text, list->names[i].text);
    return hr_check_numbering(list, first, folder);
}

/* As "part-1.npy.bak", "part-1.tmp.npy" and "part-1 (2).npy" do with "part-1.npy". */
static bool goes_with(const char *other, const char *part) {
    size_t length = strlen(part);
    if (strncmp(part, other, length) == 0 && (other[length] == '.' || other[length] == '~'))
        return true;
    const char *suffix = strrchr(part, '.');
    size_t stem = suffix && !strchr(suffix, '/') ? (size_t)(suffix - part) : 0;
    return stem && isdigit((unsigned char)part[stem - 1]) && strncmp(part, other, stem) == 0 &&
           !isdigit((unsigned char)other[stem]) && has_suffix(other, suffix);
}

/* A part's backup, or its optimizer's state, would pass for more rows. It sorts next to it. */
static int check_companions(const name_list *list, size_t first) {
    for (size_t i = first + 1; i < list->count; ++i) {
        bool follows = goes_with(list->names[i].text, list->names[i - 1].text);
        const char *part = list->names[follows ? i - 1 : i].text;
        const char *other = list->names[follows ? i : i - 1].text;
        if (goes_with(other, part))
            return hr_set_error(-EINVAL,
                                "%s seems to go with %s, and not to be another part; give a glob "
                                "that leaves it out, or a list",
                                other, part);
    }
    return 0;
}

int hr_name_list_add_paths(name_list *list, const char *name, bool in_folders) {
    struct stat file;
    if (hr_store_kind_of(name, NULL) != HR_KIND_PATH)
        return hr_name_list_add(list, name, 0);
    if (in_folders && stat(name, &file) == 0 && S_ISDIR(file.st_mode))
        return add_folder(list, name);
    if (!hr_is_pattern(name) || lstat(name, &file) == 0)
        return hr_name_list_add(list, name, 0);
    if (strstr(name, "**")) /* glob() would take it for one folder, and leave parts out. */
        return hr_set_error(-EINVAL,
                            "'%s': a glob cannot search every depth; give a * for each folder, or "
                            "a list",
                            name);
    size_t first = list->count;
    int status = add_matches(list, name);
    if (status)
        return status;
    if (list->count == first)
        return hr_set_error(-ENOENT, "no file has the name '%s', or matches it", name);
    hr_name_list_sort(list, first);
    status = hr_check_numbering(list, first, name);
    return status ? status : check_companions(list, first);
}
