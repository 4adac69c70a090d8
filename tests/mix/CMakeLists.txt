# The host side, which tests/lanes uses too.
add_library(test_mix_host STATIC configurations.c files.c rig.c run.c)
target_link_libraries(test_mix_host PUBLIC test_device test_media)

headrace_add_test(mix SOURCES main.c LIBRARIES test_mix_host)
headrace_add_kernels(test_mix kernels.cu)
