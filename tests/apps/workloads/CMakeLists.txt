add_library(test_workload_cases OBJECT inference.c main.c scans.c)
target_link_libraries(test_workload_cases PUBLIC test_device headrace_dlrm)

headrace_add_test(workloads LIBRARIES test_workload_cases)
set_tests_properties(workloads PROPERTIES LABELS memcheck)

if(TARGET test_warp)
  headrace_add_test(workloads_on_warps SOURCES warps.c LIBRARIES test_workload_cases test_warp)
  target_link_options(test_workloads_on_warps PRIVATE LINKER:--wrap=hr_launch)
  set_tests_properties(workloads_on_warps PROPERTIES ENVIRONMENT HEADRACE_TEST_DEVICE=cpu)
endif()
