/* Each runs one file's tests, and returns how many failed. */
#ifndef TESTS_API_CORE_GROUPS_H
#define TESTS_API_CORE_GROUPS_H

int run_read_tests(void);
int run_cache_tests(void);
int run_error_tests(void);
int run_limit_tests(void);
int run_refusal_tests(void);
int run_timeout_tests(void);
int run_process_tests(void);
int run_cuda_tests(void);
int run_pressure_tests(void);
int run_race_tests(void);

/* The whole life of a child process, which gets this option and the pattern file's path. */
#define LEAVE_READS_IN_FLIGHT "--leave-reads-in-flight"
int leave_reads_in_flight(const char *path);

#endif
