# headrace_add_parts() adds every folder below the current one that has a CMakeLists.txt.
function(headrace_add_parts)
  file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(part ${parts})
    get_filename_component(folder ${part} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()
