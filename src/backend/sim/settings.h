/* The KEY=VALUE list of a "sim:" name. docs/stores.md describes the keys. */
#ifndef HEADRACE_BACKEND_SIM_SETTINGS_H
#define HEADRACE_BACKEND_SIM_SETTINGS_H

#include <stddef.h>
#include <stdint.h>

/* `count` operations in a row, from number `first`. A `first` of 0 is none; a `count` of 0, all. */
typedef struct hr_sim_run {
    uint64_t first;
    uint64_t count;
} hr_sim_run;

#define HR_SIM_NEVER UINT64_MAX
#define HR_SIM_CERTAIN 1000000000U

/* Times are in nanoseconds. */
typedef struct hr_sim_settings {
    uint64_t latency;
    uint64_t jitter;
    uint64_t rate; /* 0 is no cap, */
    uint64_t iops; /* and here too */
    uint64_t seed;
    hr_sim_run fail;
    hr_sim_run lose;
    hr_sim_run hang;
    uint64_t hang_for;  /* or HR_SIM_NEVER */
    uint64_t fail_rate; /* out of HR_SIM_CERTAIN */
    uint64_t error;     /* a positive errno */
    uint64_t kinds;     /* a bit for each hr_io_kind that faults count and hit */
    uint64_t no_data;   /* 1 if operations end without reaching the store behind */
} hr_sim_settings;

/* Reads the first `length` characters of `text`. Sets hr_last_error() on failure. */
int hr_sim_parse(const char *text, size_t length, hr_sim_settings *settings);

#endif
