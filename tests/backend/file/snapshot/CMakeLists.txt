headrace_add_test(snapshot SOURCES main.c crashes.c disk.c histories.c outsiders.c pending.c
  refusals.c rig.c LIBRARIES test_device)
target_include_directories(test_snapshot PRIVATE ${PROJECT_SOURCE_DIR}/src)
# The linker sends these calls to disk.c.
target_link_options(test_snapshot PRIVATE
  LINKER:--wrap=fdatasync LINKER:--wrap=fsync LINKER:--wrap=pwrite LINKER:--wrap=pwrite64
  LINKER:--wrap=pread LINKER:--wrap=pread64)
