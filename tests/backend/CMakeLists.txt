headrace_add_test(store
  SOURCES main.c rig.c sandbox.c server.c contract.c faults.c sim.c stripe.c file/file.c
    ../io/executor.c
  LIBRARIES headrace_storage)
target_link_options(test_store PRIVATE LINKER:--wrap=preadv2)
