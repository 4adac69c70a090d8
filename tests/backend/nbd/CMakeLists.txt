headrace_add_test(nbd
  SOURCES fixture.c names.c servers.c stalls.c reconnection.c fence.c tls.c ../rig.c ../server.c
  LIBRARIES headrace_storage)
