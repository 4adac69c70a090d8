headrace_add_test(npy SOURCES npy.c LIBRARIES headrace_tensorfile headrace_static)
headrace_add_test(tensor SOURCES tensor.c LIBRARIES headrace)
headrace_add_test(safetensors SOURCES safetensors.c LIBRARIES headrace_tensorfile headrace_static)
