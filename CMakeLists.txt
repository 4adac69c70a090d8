cmake_minimum_required(VERSION 3.22)
project(headrace VERSION 0.1.0 LANGUAGES C)

option(HEADRACE_CUDA "Build for NVIDIA GPUs where nvcc is found" ON)
option(HEADRACE_TESTS "Build the tests where cmocka is found" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_WERROR "Treat warnings as errors" OFF)
option(HEADRACE_DEBUG "Compile the project's kernels with HR_DEBUG (docs/debugging.md)" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Toolchain.cmake)
include(cmake/Kernels.cmake)
include(cmake/Libraries.cmake)
include(cmake/Parts.cmake)

add_subdirectory(src)
add_subdirectory(workloads)
add_subdirectory(bench)
add_subdirectory(cli)
<<<<<<< HEAD
add_subdirectory(plugins)
=======
add_subdirectory(python)
>>>>>>> origin/main
add_subdirectory(examples)
if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
