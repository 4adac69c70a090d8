# What `make install` gives. Every file finds the others by relative paths, so the prefix can be
# chosen at installation, and moved afterwards.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
set(generated ${PROJECT_BINARY_DIR}/package)

# What the static library leaves for its user to link.
set(cmake_needs pthread dl m)
set(pkgconfig_needs "-pthread -ldl -lm")
foreach(name LIBURING JANSSON)
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    list(APPEND cmake_needs ${${name}_LIBRARY})
    string(APPEND pkgconfig_needs " ${${name}_LIBRARY}")
  endif()
endforeach()
if(HEADRACE_HAS_CUDA)
  get_target_property(cuda_runtime CUDA::cudart_static IMPORTED_LOCATION)
  list(APPEND cmake_needs ${cuda_runtime} rt stdc++)
  string(APPEND pkgconfig_needs " ${cuda_runtime} -lrt -lstdc++")
endif()
foreach(need ${cmake_needs})
  set_property(TARGET headrace_static APPEND PROPERTY
    INTERFACE_LINK_LIBRARIES $<INSTALL_INTERFACE:$<LINK_ONLY:${need}>>)
endforeach()
set_target_properties(headrace_static PROPERTIES EXPORT_NAME static)

install(DIRECTORY include/headrace DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS headrace headrace_static EXPORT headrace
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(EXPORT headrace NAMESPACE headrace:: FILE headrace-targets.cmake
  DESTINATION ${package_folder})
configure_file(cmake/headrace-config.cmake.in ${generated}/headrace-config.cmake @ONLY)
write_basic_package_version_file(${generated}/headrace-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/headrace-config.cmake ${generated}/headrace-config-version.cmake
  cmake/Kernels.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_includes
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/headrace.pc.in ${generated}/headrace.pc @ONLY)
install(FILES ${generated}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET headrace_program)
  install(TARGETS headrace_program headrace_bench_program)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/headrace-report TYPE BIN)
  install(FILES ${PROJECT_BINARY_DIR}/headrace.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 OPTIONAL)
endif()
if(TARGET nbdkit_plugin)
  install(TARGETS nbdkit_plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/nbdkit/plugins)
endif()
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES bench/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/bench)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
