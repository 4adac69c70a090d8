add_executable(policy_hit_rates hit_rates.c)
target_link_libraries(policy_hit_rates PRIVATE test_device m)
set_target_properties(policy_hit_rates PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

headrace_add_test(policy SOURCES policy.c KERNELS custom.cu
  LIBRARIES test_rig)
add_dependencies(test_policy policy_hit_rates custom_policy)
file(RELATIVE_PATH sources ${PROJECT_BINARY_DIR}/tests ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_policy PRIVATE SOURCES="${sources}/")
