# One program, so that nvcc compiles the kernels once. Each of its groups is a test.
add_executable(test_core main.c rig.c reads.c pressure.c)
headrace_add_kernels(test_core kernels.cu)
target_link_libraries(test_core PRIVATE test_device)
set_target_properties(test_core PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(group reads pressure)
  add_test(NAME core_${group} COMMAND test_core ${group})
  set_tests_properties(core_${group} PROPERTIES TIMEOUT 400)
endforeach()
set_tests_properties(core_reads core_pressure PROPERTIES LABELS memcheck)
