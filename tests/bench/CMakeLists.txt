if(TARGET headrace_bench)
  headrace_add_test(bench SOURCES test_bench.c LIBRARIES headrace_bench headrace_static)
  headrace_add_test(bench_harness SOURCES test_harness.c LIBRARIES headrace_bench headrace_static)
  headrace_add_test(bench_registers SOURCES test_registers.c
    LIBRARIES headrace_bench headrace_static test_device)
  target_compile_definitions(test_bench_registers PRIVATE
    CUBIN_FOLDER="${PROJECT_BINARY_DIR}/bench/registers")
endif()
