add_library(test_graph_cases STATIC cases.c)
target_link_libraries(test_graph_cases PUBLIC headrace_graph test_device)

headrace_add_test(csr SOURCES csr.c LIBRARIES headrace_graph)
headrace_add_test(graph SOURCES main.c LIBRARIES test_graph_cases)

# AddressSanitizer cannot follow coroutines.
if(NOT HEADRACE_SANITIZE MATCHES address)
  # The kernels of lanes.c come first, so the linker leaves those of the library out.
  headrace_add_test(graph_lanes SOURCES lanes.c ../../support/warp.c LIBRARIES test_graph_cases)
  target_compile_definitions(test_graph_lanes PRIVATE
    FIBERS_ARE_CHECKED=$<STREQUAL:${HEADRACE_SANITIZE},thread>)
  set_source_files_properties(../../support/warp.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()
