# The test controller, which the mix uses too. The tests in the guest are pytest's.
if(NOT LIBNVME_INCLUDE_DIR)
  add_library(test_media STATIC media_absent.c)
  target_link_libraries(test_media PUBLIC test_device)
  return()
endif()

add_library(test_media STATIC fake_bus.c fake_controller.c media.c)
target_include_directories(test_media SYSTEM PUBLIC ${LIBNVME_INCLUDE_DIR})
target_link_libraries(test_media PUBLIC test_device)
target_link_options(test_media INTERFACE
  LINKER:--wrap=hr_vfio_open LINKER:--wrap=hr_device_open
  LINKER:--undefined=__wrap_hr_vfio_open)

headrace_add_test(nvme
  SOURCES main.c guest.c rig.c stores.c controllers.c doorbells.c faults.c KERNELS kernels.cu
  LIBRARIES test_media)
# On a GPU, each page of the test controller's peer writes is a CUDA call, which would wait for
# every other process's turn.
set_tests_properties(nvme PROPERTIES RUN_SERIAL ${HEADRACE_HAS_CUDA})
