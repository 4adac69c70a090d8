# One folder for each part. HEADRACE_TEST_DEVICE (cpu by default) picks the device at run time.

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka not found: leaving out the tests")
  return()
endif()

add_library(test_support STATIC support/scratch.c)
target_include_directories(test_support PUBLIC .)
target_include_directories(test_support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_link_libraries(test_support PUBLIC headrace_headers ${CMOCKA_LIBRARY})

add_library(test_device STATIC support/device.c)
target_link_libraries(test_device PUBLIC test_support headrace_static)

# headrace_add_test(NAME SOURCES FILE... LIBRARIES TARGET...) makes the cmocka program test_NAME.
function(headrace_add_test name)
  cmake_parse_arguments(test "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${test_SOURCES})
  target_link_libraries(test_${name} PRIVATE test_support ${test_LIBRARIES})
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 400)
endfunction()

headrace_add_parts()

# What each step of `make check` builds.
foreach(part core rows)
  get_directory_property(targets DIRECTORY ${part} BUILDSYSTEM_TARGETS)
  add_custom_target(check_${part})
  add_dependencies(check_${part} ${targets})
endforeach()
add_dependencies(check_rows test_optim test_ram)
add_custom_target(check_python)
add_dependencies(check_python headrace_program headrace_python_package)
