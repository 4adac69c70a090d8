# DLRM inference. cuBLAS is loaded when a GPU first needs it, so it is not linked.
headrace_add_app(headrace_dlrm headrace_scan ${CMAKE_DL_LIBS})
if(HEADRACE_HAS_CUDA)
  set(CUBLAS_NAME "libcublas.so.${CUDAToolkit_VERSION_MAJOR}")
  target_compile_definitions(headrace_dlrm PRIVATE
    CUBLAS_NAME="${CUBLAS_NAME}" CUBLAS_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
endif()
