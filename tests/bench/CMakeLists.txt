if(TARGET headrace_bench)
  headrace_add_test(bench SOURCES test_bench.c LIBRARIES headrace_bench headrace_static)
  headrace_add_test(bench_harness SOURCES test_harness.c LIBRARIES headrace_bench headrace_static)
endif()
