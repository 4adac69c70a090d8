/* The commands that turn one file into another. cp moves ranges with the transfer calls, past the
 * cache. gather looks rows up through it. report charts the results of the benchmarks. */
#ifndef CLI_DATA_COMMANDS_H
#define CLI_DATA_COMMANDS_H

int cp_main(int argc, char **argv);
int gather_main(int argc, char **argv);
int report_main(int argc, char **argv);

#endif
