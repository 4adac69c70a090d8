add_library(test_rows_rig STATIC rig.c)
target_include_directories(test_rows_rig PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_rows_rig PUBLIC test_device m)

add_library(test_rows_cases OBJECT caching.c moves.c repeats.c sums.c)
target_link_libraries(test_rows_cases PUBLIC test_rows_rig test_simulated_gpu)

headrace_add_test(rows SOURCES main.c LIBRARIES test_rows_cases)
set_tests_properties(rows PROPERTIES LABELS memcheck)

if(TARGET test_warp)
  headrace_add_test(rows_on_warps SOURCES main.c warps.c LIBRARIES test_rows_cases test_warp)
  set_tests_properties(rows_on_warps PROPERTIES ENVIRONMENT HEADRACE_TEST_DEVICE=cpu)
endif()
