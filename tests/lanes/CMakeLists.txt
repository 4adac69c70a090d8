if(HEADRACE_SANITIZE MATCHES address)
  message(STATUS "AddressSanitizer cannot follow coroutines: leaving out the simulated warps")
  return()
endif()

add_library(test_warp STATIC warp.c)
target_link_libraries(test_warp PUBLIC test_support)
target_compile_definitions(test_warp PUBLIC
  FIBERS_ARE_CHECKED=$<STREQUAL:${HEADRACE_SANITIZE},thread>)
# The scheduler's own state belongs to the one thread that runs all the lanes.
target_compile_options(test_warp PRIVATE -fno-sanitize=thread)
# As on a GPU, the lanes copy any type as words, and a misaligned access is a fault.
target_compile_options(test_warp INTERFACE
  -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)

headrace_add_test(lanes SOURCES main.c kernels.c steps.c ../rows/warps.c
  LIBRARIES test_mix_host test_rig test_warp)
