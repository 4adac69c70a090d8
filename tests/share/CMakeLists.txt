add_executable(test_share main.c rig.c buffers.c debug.c)
headrace_add_kernels(test_share plain_kernels.cu policy_kernels.cu debug_kernels.cu)
target_link_libraries(test_share PRIVATE test_device)
set_target_properties(test_share PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(group buffers debug)
  add_test(NAME share_${group} COMMAND test_share ${group})
  set_tests_properties(share_${group} PROPERTIES TIMEOUT 400)
endforeach()
