add_library(test_share_rig STATIC rig.c)
headrace_add_kernels(test_share_rig plain_kernels.cu)
target_link_libraries(test_share_rig PUBLIC test_device)

headrace_add_test(share SOURCES buffers.c debug.c KERNELS policy_kernels.cu debug_kernels.cu
  LIBRARIES test_share_rig GROUPS buffers debug)

# Sanitizers see the same code in test_share.
if(NOT HEADRACE_SANITIZE)
  headrace_add_test(share_warps SOURCES warps.c LIBRARIES test_share_rig test_warp)
endif()
