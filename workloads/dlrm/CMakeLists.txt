# DLRM inference. cuBLAS is loaded when a GPU first needs it, so it is not linked.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(headrace_dlrm STATIC ${sources})
headrace_add_kernels(headrace_dlrm dlrm_kernels.cu)
target_link_libraries(headrace_dlrm PUBLIC headrace_stream ${CMAKE_DL_LIBS})
if(HEADRACE_HAS_CUDA)
  set(CUBLAS_NAME "libcublas.so.${CUDAToolkit_VERSION_MAJOR}")
  target_compile_definitions(headrace_dlrm PRIVATE
    CUBLAS_NAME="${CUBLAS_NAME}" CUBLAS_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
endif()
