headrace_add_test(soak
  SOURCES main.c growth.c lives.c operations.c watchdog.c
  LIBRARIES test_mix_kernels test_scarcity test_stores)
if(HEADRACE_HAS_CUDA)
  target_compile_definitions(test_soak PRIVATE WITH_CUDA)
  target_link_libraries(test_soak PRIVATE CUDA::cudart_static)
endif()
# It reads the free memory of the whole GPU.
set_tests_properties(soak PROPERTIES RUN_SERIAL ${HEADRACE_HAS_CUDA})
