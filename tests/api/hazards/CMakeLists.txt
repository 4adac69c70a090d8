headrace_add_test(hazards
  SOURCES main.c batches.c damage.c pool_shortage.c process.c rig.c shortage.c
  LIBRARIES test_stores test_scarcity)
if(LIBNVME_INCLUDE_DIR)
  target_compile_definitions(test_hazards PRIVATE WITH_NVME)
endif()
# The other tests are slow under ThreadSanitizer, and tests/api/soak shows it the same threads.
set(usual_tests *)
if(HEADRACE_SANITIZE MATCHES thread)
  set(usual_tests *many_threads*)
endif()
target_compile_definitions(test_hazards PRIVATE USUAL_TESTS="${usual_tests}")
