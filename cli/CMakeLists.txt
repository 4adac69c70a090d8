file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(headrace_program ${sources})
target_link_libraries(headrace_program PRIVATE headrace_dlrm headrace_graph)
set_target_properties(headrace_program PROPERTIES
  OUTPUT_NAME headrace RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The programs that it runs lie beside it: see companion.h.
add_dependencies(headrace_program headrace_bench_program)
configure_file(data/report.py ${PROJECT_BINARY_DIR}/headrace-report COPYONLY)

# Making the manual page runs the program.
if(NOT CMAKE_CROSSCOMPILING AND NOT HEADRACE_SANITIZE)
  set(page ${PROJECT_BINARY_DIR}/headrace.1)
  add_custom_command(OUTPUT ${page}
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/manual_page.sh $<TARGET_FILE:headrace_program> ${page}
    DEPENDS headrace_program headrace_bench_program manual_page.sh VERBATIM)
  add_custom_target(headrace_manual_page ALL DEPENDS ${page})
endif()
