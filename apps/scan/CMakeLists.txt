# The pipeline that fetches one step while another computes, and the scans of a file built on it.
headrace_add_app(headrace_scan headrace_app_common m)
if(HEADRACE_HAS_CUDA)
  target_compile_definitions(headrace_scan PUBLIC SCAN_WITH_CUDA)
  target_link_libraries(headrace_scan PUBLIC CUDA::cudart_static)
endif()
