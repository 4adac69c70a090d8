file(GLOB sources CONFIGURE_DEPENDS *.c)
# Each form of sweep has a file of its own. Where the kernels of a file make different device calls,
# ptxas gives some of them over twice the registers.
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(headrace_graph STATIC ${sources})
headrace_add_kernels(headrace_graph ${kernels})
target_include_directories(headrace_graph PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(headrace_graph PUBLIC headrace_formats headrace_static)
target_link_libraries(headrace_workloads PUBLIC headrace_graph)
