# The tests of the policies and of the simulated warps use this rig too.
add_library(test_rig STATIC records.c rig.c)
headrace_add_kernels(test_rig kernels.cu)
target_link_libraries(test_rig PUBLIC test_device)

headrace_add_test(writes
  SOURCES main.c contexts.c faults.c files.c neighbours.c scarcity.c sweeps.c tickets.c transfers.c
    writes.c
  LIBRARIES test_rig)

# The calls that scarcity.c stands in front of.
set(wrapped malloc calloc aligned_alloc strdup strndup free pthread_create eventfd)
if(HEADRACE_HAS_CUDA)
  list(APPEND wrapped cudaMalloc cudaHostAlloc cudaFree cudaFreeHost)
  target_compile_definitions(test_writes PRIVATE WITH_CUDA)
  target_link_libraries(test_writes PRIVATE CUDA::toolkit)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(test_writes PRIVATE ${wrapped})
