add_library(test_optim_cases OBJECT rig.c steps.c rounding.c faults.c)
target_link_libraries(test_optim_cases PUBLIC test_device m)
headrace_add_test_and_warps(optim test_optim_cases)
