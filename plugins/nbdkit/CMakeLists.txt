find_path(NBDKIT_INCLUDE_DIR nbdkit-plugin.h)
if(NOT NBDKIT_INCLUDE_DIR)
  message(STATUS "nbdkit-plugin.h not found: leaving out the nbdkit plugin")
  return()
endif()

# One file with the library inside, so that it can be copied to nbdkit's folder of plugins.
add_library(nbdkit_plugin MODULE plugin.c requests.c)
target_include_directories(nbdkit_plugin SYSTEM PRIVATE ${NBDKIT_INCLUDE_DIR})
target_link_libraries(nbdkit_plugin PRIVATE headrace_static)
# A thread that is stuck on a dead drive may outlive the plugin, so its code must stay mapped.
target_link_options(nbdkit_plugin PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(nbdkit_plugin PROPERTIES
  PREFIX "" OUTPUT_NAME nbdkit-headrace-plugin LINKER_LANGUAGE C C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
