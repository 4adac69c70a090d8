headrace_add_test(ram SOURCES main.c faults.c large_tier.c page_cache.c replica.c row_tier.c stuck_reader.c
                  LIBRARIES test_rows_rig)
headrace_add_kernels(test_ram kernels.cu)
