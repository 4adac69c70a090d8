# Whole jobs built on the public headers, for the program and the benchmarks.
add_library(headrace_workloads STATIC bfs.c gather.c graph.c stores.c table.c table_header.c)
headrace_add_kernels(headrace_workloads bfs_kernels.cu rows_kernels.cu)
target_include_directories(headrace_workloads PUBLIC ..)
target_link_libraries(headrace_workloads PUBLIC headrace_formats headrace_static)
