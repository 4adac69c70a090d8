headrace_add_test(snapshot SOURCES main.c crashes.c disk.c histories.c outsiders.c pending.c
  refusals.c rig.c LIBRARIES test_device)
# The linker sends these calls to disk.c.
target_link_options(test_snapshot PRIVATE
  LINKER:--wrap=fdatasync LINKER:--wrap=fsync LINKER:--wrap=pwrite LINKER:--wrap=pwrite64
  LINKER:--wrap=pread LINKER:--wrap=pread64)
