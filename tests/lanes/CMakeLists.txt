# Sanitizers cannot follow the lanes from one stack to another.
if(HEADRACE_SANITIZE)
  message(STATUS "Sanitizers are on: leaving out the tests on simulated warps")
  return()
endif()

headrace_add_test(lanes SOURCES main.c kernels.c warp.c LIBRARIES test_mix_host)
# As on a GPU, the lanes copy any type as words, and a misaligned access is a fault.
set_source_files_properties(kernels.c PROPERTIES COMPILE_OPTIONS
  "-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
