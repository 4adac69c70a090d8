# The option parser, which the benchmarks share. Its users link the library that they run on.
add_library(headrace_options STATIC options.c)
target_include_directories(headrace_options PUBLIC .)
target_link_libraries(headrace_options PUBLIC headrace_headers)

add_executable(headrace_program
  array_header.c commands.c gather.c graph.c graph_bfs.c job.c main.c output.c progress.c)
target_link_libraries(headrace_program PRIVATE
  headrace_bench headrace_options headrace_workloads headrace_formats headrace_static)
set_target_properties(headrace_program PROPERTIES
  OUTPUT_NAME headrace RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
