if(HEADRACE_SANITIZE MATCHES address)
  message(STATUS "AddressSanitizer cannot follow coroutines: leaving out the simulated warps")
  return()
endif()

headrace_add_test(lanes SOURCES main.c kernels.c steps.c warp.c LIBRARIES test_mix_host test_rig)
target_compile_definitions(test_lanes PRIVATE
  FIBERS_ARE_CHECKED=$<STREQUAL:${HEADRACE_SANITIZE},thread>)
# The scheduler's own state belongs to the one thread that runs all the lanes.
set_source_files_properties(warp.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
# As on a GPU, the lanes copy any type as words, and a misaligned access is a fault.
set_source_files_properties(kernels.c steps.c PROPERTIES COMPILE_OPTIONS
  "-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
