# `headrace bench`, as a library. Its users link the libheadrace that they run on.

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c baselines/*.c figures/*.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
add_library(headrace_bench STATIC ${sources})
headrace_add_kernels(headrace_bench ${kernels})
target_include_directories(headrace_bench PUBLIC .)
target_link_libraries(headrace_bench PUBLIC headrace_headers headrace_options Threads::Threads)

if(HEADRACE_HAS_CUDA)
  target_compile_definitions(headrace_bench PRIVATE BENCH_WITH_CUDA)
  target_link_libraries(headrace_bench PRIVATE CUDA::cudart_static)
endif()

# Linked statically where possible, so that the program runs on machines without them.
function(bench_use_library name header library without)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES lib${library}.a ${library})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    target_compile_definitions(headrace_bench PUBLIC BENCH_WITH_${name})
    target_include_directories(headrace_bench SYSTEM PUBLIC ${${name}_INCLUDE_DIR})
    target_link_libraries(headrace_bench PUBLIC ${${name}_LIBRARY})
  else()
    message(STATUS "lib${library} not found: headrace bench will ${without}")
  endif()
endfunction()

bench_use_library(JANSSON jansson.h jansson "have no --json")
bench_use_library(LIBURING liburing.h uring "skip the figures whose baseline uses io_uring")
