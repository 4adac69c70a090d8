add_library(test_optim_cases OBJECT faults.c rig.c rounding.c steps.c)
target_include_directories(test_optim_cases PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_optim_cases PUBLIC test_device m)

headrace_add_test(optim SOURCES main.c LIBRARIES test_optim_cases)
set_tests_properties(optim PROPERTIES LABELS memcheck)

if(TARGET test_warp)
  headrace_add_test(optim_on_warps SOURCES main.c warps.c LIBRARIES test_optim_cases test_warp)
  set_tests_properties(optim_on_warps PROPERTIES ENVIRONMENT HEADRACE_TEST_DEVICE=cpu)
endif()
