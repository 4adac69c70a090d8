headrace_add_test(store
  SOURCES main.c rig.c sandbox.c server.c contract.c executor.c faults.c file.c sim.c stripe.c
  LIBRARIES headrace_storage)
target_link_options(test_store PRIVATE LINKER:--wrap=preadv2)
