# headrace_use_library(TARGET DEFINITION HEADER LIBRARY WITHOUT) links an optional library and sets
# DEFINITION, or prints WITHOUT. Statically where possible, so that programs run on machines that
# lack it.
function(headrace_use_library target definition header library without)
  string(REGEX REPLACE "^.*_WITH_" "" name ${definition})
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES lib${library}.a ${library})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    target_compile_definitions(${target} PUBLIC ${definition})
    target_include_directories(${target} SYSTEM PUBLIC ${${name}_INCLUDE_DIR})
    target_link_libraries(${target} PUBLIC ${${name}_LIBRARY})
  else()
    message(STATUS "lib${library} not found: ${without}")
  endif()
endfunction()
