# Whole jobs built on the public headers, for the program and the benchmarks.
file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(headrace_workloads STATIC ${sources})
headrace_add_kernels(headrace_workloads ${kernels})
target_include_directories(headrace_workloads PUBLIC ..)
target_link_libraries(headrace_workloads PUBLIC headrace_formats headrace_static)

headrace_add_parts()
