/* Writes, completion, tiers and faults. An argument picks tests by name, with * and ?. */
#include "cache/writes/records.h"
#include "cache/writes/suites.h"

int main(int count, char **arguments) {
    if (count > 2 && strcmp(arguments[1], DOOMED_WRITER) == 0)
        return be_doomed_writer(arguments[2]);
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    int failed = run_write_tests();
    failed += run_file_tests();
    failed += run_ticket_tests();
    failed += run_transfer_tests();
    failed += run_context_tests();
    failed += run_fault_tests();
    failed += run_neighbour_tests();
    failed += run_record_tests(&run_steps, 0);
    failed += run_sweep_tests();
    return failed != 0;
}
