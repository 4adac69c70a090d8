add_library(test_share_rig STATIC rig.c)
headrace_add_kernels(test_share_rig plain_kernels.cu)
target_link_libraries(test_share_rig PUBLIC test_device)

add_executable(test_share main.c buffers.c debug.c)
headrace_add_kernels(test_share policy_kernels.cu debug_kernels.cu)
target_link_libraries(test_share PRIVATE test_share_rig)
set_target_properties(test_share PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(group buffers debug)
  add_test(NAME share_${group} COMMAND test_share ${group})
  set_tests_properties(share_${group} PROPERTIES TIMEOUT 400)
endforeach()

# Simulated lanes copy any type as words. Sanitizers see the same code in test_share.
if(NOT HEADRACE_SANITIZE)
  headrace_add_test(share_warps SOURCES warps.c ../../support/warp.c LIBRARIES test_share_rig)
  target_compile_definitions(test_share_warps PRIVATE FIBERS_ARE_CHECKED=0)
  set_source_files_properties(warps.c PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)
endif()
