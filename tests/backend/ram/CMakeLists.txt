headrace_add_test(ram SOURCES main.c faults.c page_cache.c replica.c row_tier.c LIBRARIES test_rows_rig)
headrace_add_kernels(test_ram kernels.cu)
