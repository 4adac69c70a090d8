/* `headrace bench`: the project's speed figures. bench/README.md gives the method of each. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

/* Reads argv[1] onward. Returns the exit status: 0, 1 if a figure failed, or 2 for a usage error.
 */
int bench_main(int argc, char **argv);

#endif
