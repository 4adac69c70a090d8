# One program, so that nvcc compiles the kernels once. Each of its groups is a test.
set(groups reads cache errors limits refusals timeouts process pressure races)
list(TRANSFORM groups APPEND .c OUTPUT_VARIABLE sources)
add_executable(test_core main.c rig.c ${sources})
headrace_add_kernels(test_core bounded.cu kernels.cu)
target_link_libraries(test_core PRIVATE test_device)
set_target_properties(test_core PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(HEADRACE_HAS_CUDA)
  target_sources(test_core PRIVATE cuda.c plain.cu)
  target_link_libraries(test_core PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  target_sources(test_core PRIVATE without_cuda.c)
endif()

foreach(group ${groups} cuda)
  add_test(NAME core_${group} COMMAND test_core ${group})
  set_tests_properties(core_${group} PROPERTIES TIMEOUT 400)
endforeach()
# It reads the free memory of the whole GPU.
set_tests_properties(core_cuda PROPERTIES RUN_SERIAL ${HEADRACE_HAS_CUDA})
# The other groups measure time, start processes, or make CUDA calls fail on purpose.
set_tests_properties(core_reads core_cache core_errors core_pressure PROPERTIES LABELS memcheck)
