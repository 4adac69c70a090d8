# The host side, which tests/api/lanes uses too.
add_library(test_mix_host STATIC callers.c configurations.c files.c rig.c rounds.c run.c)
target_link_libraries(test_mix_host PUBLIC test_device test_media)
target_link_options(test_mix_host INTERFACE LINKER:--wrap=hr_memory_available)

# The kernels, which tests/api/soak uses too.
add_library(test_mix_kernels STATIC target.c)
headrace_add_kernels(test_mix_kernels kernels.cu)
target_link_libraries(test_mix_kernels PUBLIC test_mix_host)

headrace_add_test(mix SOURCES main.c LIBRARIES test_mix_kernels)
# With one core, its threads only take turns, which finds fewer races and takes ten times as long.
set_tests_properties(mix PROPERTIES PROCESSORS 2)
# It uses the controller of tests/queue/nvme, which needs the GPU to itself.
set_tests_properties(mix PROPERTIES RUN_SERIAL ${HEADRACE_HAS_CUDA})
