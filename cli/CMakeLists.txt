# The option parser, which the benchmarks share. Its users link the library that they run on.
add_library(headrace_options STATIC options.c)
target_include_directories(headrace_options PUBLIC .)
target_link_libraries(headrace_options PUBLIC headrace_headers)
