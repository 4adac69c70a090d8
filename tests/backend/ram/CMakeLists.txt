headrace_add_test(ram SOURCES main.c faults.c page_cache.c replica.c row_tier.c KERNELS kernels.cu
  LIBRARIES test_rows_rig)
