# Readers of users' files. They need only hr_set_error(), from whichever library their user links.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(headrace_formats STATIC EXCLUDE_FROM_ALL ${sources} ../base/host.c)
target_include_directories(headrace_formats PUBLIC ..)
target_link_libraries(headrace_formats PUBLIC headrace_headers)
headrace_use_library(headrace_formats FORMATS_WITH_JANSSON jansson.h jansson
  "safetensors files will be refused")
