# Readers of users' files. They need only hr_set_error(), from whichever library their user links.
add_library(headrace_formats STATIC
  csr.c edge_list.c edges.c element.c fields.c files.c headerless.c id_list.c matrix_market.c npy.c
  safetensors.c scatter.c spool.c tensor_list.c text.c vertex_map.c)
target_include_directories(headrace_formats PUBLIC ..)
target_link_libraries(headrace_formats PUBLIC headrace_headers)
headrace_use_library(headrace_formats FORMATS_WITH_JANSSON jansson.h jansson
  "safetensors files will be refused")
