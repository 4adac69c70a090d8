# The transfers that the host starts.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(headrace_core PRIVATE ${sources})
headrace_add_kernels(headrace_core move.cu)
set_property(TARGET headrace_core APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${CMAKE_DL_LIBS})
