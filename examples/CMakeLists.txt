# Programs on the public headers. tests/build runs them and checks what they print.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
link_libraries(headrace)

add_executable(portable portable.c)
headrace_add_kernels(portable portable_kernel.cu)

add_executable(custom_policy)
headrace_add_kernels(custom_policy custom_policy.cu)

add_executable(demo demo/main.c demo/job.c demo/table.c)
headrace_add_kernels(demo demo/kernels.cu)

if(HEADRACE_HAS_CUDA)
  add_executable(first_kernel first_kernel.cu)
  add_executable(pipeline pipeline.cu)
endif()
