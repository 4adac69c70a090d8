headrace_add_test(nbd
  SOURCES main.c fence.c fixture.c names.c servers.c stalls.c reconnection.c tls.c
    ../rig.c ../server.c
  LIBRARIES headrace_storage)
