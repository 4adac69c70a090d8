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

file(GLOB core_sources CONFIGURE_DEPENDS context/*.c engine/*.c)
add_library(headrace_core OBJECT ${core_sources} device/cpu.c device/device.c)
headrace_add_kernels(headrace_core kernels/kernels.cu)
target_link_libraries(headrace_core PUBLIC headrace_storage)
set_target_properties(headrace_core PROPERTIES
  C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
set(libraries Threads::Threads)
if(LIBURING_INCLUDE_DIR AND LIBURING_LIBRARY)
  list(APPEND libraries ${LIBURING_LIBRARY})
endif()
if(HEADRACE_HAS_CUDA)
  # The static runtime looks for the driver only when it is first called.
  target_sources(headrace_core PRIVATE device/cuda.c)
  set_source_files_properties(device/device.c PROPERTIES COMPILE_DEFINITIONS HR_WITH_CUDA)
  target_link_libraries(headrace_core PUBLIC CUDA::cudart_static)
  list(APPEND libraries CUDA::cudart_static stdc++)
endif()

set(objects $<TARGET_OBJECTS:headrace_storage> $<TARGET_OBJECTS:headrace_core>)
add_library(headrace SHARED ${objects})
add_library(headrace_static STATIC ${objects})
foreach(target headrace headrace_static)
  target_link_libraries(${target} PUBLIC headrace_headers PRIVATE ${libraries})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME headrace LINKER_LANGUAGE C
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(headrace PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(headrace PRIVATE LINKER:--exclude-libs,ALL)

add_subdirectory(formats)
