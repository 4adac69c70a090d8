#include "backend/sim/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "headrace/headrace.h"
#include "io/io.h"

#define LONGEST_DURATION (24ULL * 60 * 60 * HR_SECOND)

typedef struct word {
    const char *text;
    uint64_t value;
} word;

/* `words` ends with a NULL text. */
static bool look_up(const word *words, const char *text, uint64_t *value) {
    while (words->text && strcmp(words->text, text) != 0)
        ++words;
    *value = words->value;
    return words->text != NULL;
}

/* Reads the decimal number before `end` as a count of 1/scale, where `scale` is a power of ten.
 * strtod() would depend on the locale. */
static bool read_decimal(const char *text, const char *end, uint64_t scale, uint64_t *value) {
    bool fraction = false;
    *value = 0;
    for (const char *at = text; at < end; ++at) {
        if (*at == '.' && !fraction && at + 1 < end) {
            fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)*at) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, (uint64_t)(*at - '0'), value))
            return false;
        scale /= fraction ? 10 : 1;
    }
    return text < end && scale && !__builtin_mul_overflow(*value, scale, value);
}

static bool read_number(const char *text, uint64_t *value) {
    return read_decimal(text, text + strlen(text), 1, value);
}

static bool read_positive(const char *text, uint64_t *value) {
    return read_number(text, value) && *value;
}

static bool read_rate(const char *text, uint64_t *value) {
    return hr_parse_size(text, value) == 0 && *value;
}

static bool read_chance(const char *text, uint64_t *value) {
    return read_decimal(text, text + strlen(text), HR_SIM_CERTAIN, value) &&
           *value <= HR_SIM_CERTAIN;
}

static bool read_duration(const char *text, uint64_t *value) {
    static const word units[] = {
        {"ns", 1}, {"us", HR_MICROSECOND}, {"ms", HR_MILLISECOND}, {"s", HR_SECOND}, {NULL, 0}};
    const char *unit = text + strspn(text, "0123456789.");
    uint64_t scale = 0;
    if (!*unit) /* Only zero needs no unit. */
        return read_number(text, value) && !*value;
    return look_up(units, unit, &scale) && read_decimal(text, unit, scale, value) &&
           *value <= LONGEST_DURATION;
}

static bool read_errno(const char *text, uint64_t *value) {
    static const word errors[] = {{"EIO", EIO},
                                  {"ENOSPC", ENOSPC},
                                  {"EDQUOT", EDQUOT},
                                  {"EFBIG", EFBIG},
                                  {"EROFS", EROFS},
                                  {"EACCES", EACCES},
                                  {"EPERM", EPERM},
                                  {"EINVAL", EINVAL},
                                  {"ENOMEM", ENOMEM},
                                  {"ENODEV", ENODEV},
                                  {"ENXIO", ENXIO},
                                  {"ENODATA", ENODATA},
                                  {"EBADMSG", EBADMSG},
                                  {"EILSEQ", EILSEQ},
                                  {"EREMOTEIO", EREMOTEIO},
                                  {"ESTALE", ESTALE},
                                  {"ETIMEDOUT", ETIMEDOUT},
                                  {"ECONNRESET", ECONNRESET},
                                  {NULL, 0}};
    return look_up(errors, text, value);
}

static bool read_kind(const char *text, uint64_t *value) {
    static const word kinds[] = {{"read", 1 << HR_IO_READ},
                                 {"write", 1 << HR_IO_WRITE},
                                 {"flush", 1 << HR_IO_FLUSH},
                                 {NULL, 0}};
    return look_up(kinds, text, value);
}

static bool read_none(const char *text, uint64_t *value) {
    *value = strcmp(text, "none") == 0;
    return *value;
}

typedef struct form {
    bool (*read)(const char *text, uint64_t *value);
    const char *description;
} form;

static const form number = {read_number, "a whole number"};
static const form positive = {read_positive, "a whole number from 1"};
static const form rate = {read_rate, "a size above 0, such as 3GiB"};
static const form chance = {read_chance, "a number from 0 to 1, such as 0.01"};
static const form duration = {read_duration,
                              "a time in ns, us, ms or s, up to a day, such as 80us"};
static const form error_name = {read_errno, "the name of an I/O error, such as EIO or ENOSPC"};
static const form kind = {read_kind, "read, write or flush"};
static const form none = {read_none, "only the word none"};

/* Reads one KEY=VALUE. `seen` has a bit for each key that has been given. */
static int read_setting(char *text, hr_sim_settings *settings, uint32_t *seen) {
    const struct {
        const char *name;
        const form *form;
        uint64_t *value;
    } keys[] = {
        {"latency", &duration, &settings->latency},
        {"jitter", &duration, &settings->jitter},
        {"rate", &rate, &settings->rate},
        {"iops", &positive, &settings->iops},
        {"seed", &number, &settings->seed},
        {"fail", &positive, &settings->fail.first},
        {"fail_count", &number, &settings->fail.count},
        {"fail_rate", &chance, &settings->fail_rate},
        {"errno", &error_name, &settings->error},
        {"only", &kind, &settings->kinds},
        {"lose", &positive, &settings->lose.first},
        {"lose_count", &number, &settings->lose.count},
        {"hang", &positive, &settings->hang.first},
        {"hang_count", &number, &settings->hang.count},
        {"hang_for", &duration, &settings->hang_for},
        {"data", &none, &settings->no_data},
    };
    const char *name = strsep(&text, "=");
    for (size_t i = 0; i < sizeof keys / sizeof *keys; ++i) {
        if (strcmp(keys[i].name, name) != 0)
            continue;
        if (*seen & 1U << i)
            return hr_set_error(-EINVAL, "sim: the key '%s' is given twice", name);
        *seen |= 1U << i;
        if (text && keys[i].form->read(text, keys[i].value))
            return 0;
        return hr_set_error(-EINVAL, "sim: '%s=%s' is not valid: %s takes %s", name,
                            text ? text : "", name, keys[i].form->description);
    }
    hr_set_error(-EINVAL, "sim: unknown key '%s'; the keys are", name);
    for (size_t i = 0; i < sizeof keys / sizeof *keys; ++i)
        hr_set_error(-EINVAL, "%s%s %s", hr_last_error(), i ? "," : "", keys[i].name);
    return -EINVAL;
}

/* A setting that would do nothing is a mistake, and the test that relies on it would pass. */
static int check_run(const char *name, hr_sim_run run) {
    if (run.first || run.count == 1)
        return 0;
    return hr_set_error(-EINVAL, "sim: %s_count needs %s=N, the first operation to %s", name, name,
                        name);
}

int hr_sim_parse(const char *text, size_t length, hr_sim_settings *settings) {
    *settings = (hr_sim_settings){.fail.count = 1,
                                  .lose.count = 1,
                                  .hang.count = 1,
                                  .hang_for = HR_SIM_NEVER,
                                  .error = EIO,
                                  .kinds = UINT64_MAX};
    char *copy = strndup(text, length);
    if (!copy)
        return hr_set_error(-ENOMEM, "no memory for a simulated drive's settings");
    int status = 0;
    uint32_t seen = 0;
    for (char *rest = length ? copy : NULL; rest && !status;)
        status = read_setting(strsep(&rest, ","), settings, &seen);
    free(copy);
    if (status)
        return status;
    if (check_run("fail", settings->fail) || check_run("lose", settings->lose) ||
        check_run("hang", settings->hang))
        return -EINVAL;
    if (!settings->hang.first && settings->hang_for != HR_SIM_NEVER)
        return hr_set_error(-EINVAL, "sim: hang_for needs hang=N, the first operation to hang");
    if (settings->no_data && settings->hang_for != HR_SIM_NEVER)
        return hr_set_error(-EINVAL, "sim: hang_for moves data, so it cannot go with data=none");
    return 0;
}
