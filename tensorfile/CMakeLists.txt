# Finding tensors in users' files. It calls whichever libheadrace its user links.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(headrace_tensorfile STATIC EXCLUDE_FROM_ALL ${sources} ../src/base/host.c)
target_include_directories(headrace_tensorfile PUBLIC .. ../src)
target_link_libraries(headrace_tensorfile PUBLIC headrace_headers)
headrace_use_library(headrace_tensorfile FORMATS_WITH_JANSSON jansson.h jansson
  "safetensors files will be refused")
