# libheadrace, shared (target headrace) and static (target headrace_static).

add_library(headrace_headers INTERFACE)
target_include_directories(headrace_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

# Everything below the engine needs no CUDA, and has tests of its own.
file(GLOB storage_sources CONFIGURE_DEPENDS base/*.c io/*.c store/*.c)
add_library(headrace_storage OBJECT ${storage_sources})
target_include_directories(headrace_storage PUBLIC .)
target_link_libraries(headrace_storage PUBLIC headrace_headers Threads::Threads)
set_target_properties(headrace_storage PROPERTIES C_VISIBILITY_PRESET hidden)

# Linked statically where possible, so that programs run on machines without it.
find_path(LIBURING_INCLUDE_DIR liburing.h)
find_library(LIBURING_LIBRARY NAMES liburing.a uring)
if(LIBURING_INCLUDE_DIR AND LIBURING_LIBRARY)
  target_compile_definitions(headrace_storage PUBLIC HR_WITH_LIBURING)
  target_include_directories(headrace_storage SYSTEM PUBLIC ${LIBURING_INCLUDE_DIR})
  target_link_libraries(headrace_storage PUBLIC ${LIBURING_LIBRARY})
else()
  message(STATUS "liburing not found: the engine will use its thread pool")
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/formats/CMakeLists.txt)
  add_subdirectory(formats)
endif()
