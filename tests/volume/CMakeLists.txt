if(NOT ISAL_LIBRARY)
  message(STATUS "libisal not found: leaving out the tests of volumes")
  return()
endif()

add_library(test_disks STATIC disks.c rig.c)
target_link_libraries(test_disks PUBLIC test_support headrace_storage)

headrace_add_test(volume
  SOURCES main.c changes.c contract.c damage.c fixture.c labels.c names.c space.c trouble.c upkeep.c
  LIBRARIES test_disks headrace_storage)
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/format-1.tar.gz
  DESTINATION ${PROJECT_BINARY_DIR}/tests/fixtures)

headrace_add_test(volume_crash SOURCES crash.c LIBRARIES test_disks headrace_storage)

headrace_add_test(volume_kernel SOURCES device.c LIBRARIES test_device)
headrace_add_kernels(test_volume_kernel kernels.cu)
