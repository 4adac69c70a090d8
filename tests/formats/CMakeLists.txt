headrace_add_test(npy SOURCES npy.c LIBRARIES headrace_tensorfile headrace_static)
headrace_add_test(fields SOURCES fields.c LIBRARIES headrace_app_common)
headrace_add_test(csr SOURCES csr.c LIBRARIES headrace_graph)
headrace_add_test(safetensors SOURCES safetensors.c LIBRARIES headrace_tensorfile headrace_static)
