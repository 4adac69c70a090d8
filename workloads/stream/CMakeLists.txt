# The pipeline that fetches one step while another computes, and the scans of a file built on it.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(headrace_stream STATIC ${sources})
headrace_add_kernels(headrace_stream fetch_kernels.cu scan_kernels.cu)
target_link_libraries(headrace_stream PUBLIC headrace_workloads m)
if(HEADRACE_HAS_CUDA)
  target_compile_definitions(headrace_stream PUBLIC WORKLOADS_WITH_CUDA)
  target_link_libraries(headrace_stream PUBLIC CUDA::cudart_static)
endif()
