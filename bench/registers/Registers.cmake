# Compiles kernels.cu as a user would, and builds what the compiler said into headrace_bench: once
# as it is, and once with the plain twins in the same file.
if(NOT CMAKE_READELF)
  message(STATUS "readelf not found: headrace bench will skip the regs figures")
  return()
endif()

set(folder ${CMAKE_CURRENT_BINARY_DIR}/registers)
file(MAKE_DIRECTORY ${folder})
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
foreach(name alone twins)
  add_custom_command(OUTPUT ${folder}/${name}.c
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DFOLDER=${folder} -DNVCC=${CMAKE_CUDA_COMPILER}
      -DHOST_COMPILER=${CMAKE_CUDA_HOST_COMPILER} -DVERSION=${CMAKE_CUDA_COMPILER_VERSION}
      -DREADELF=${CMAKE_READELF} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
      -P ${CMAKE_CURRENT_LIST_DIR}/Listen.cmake
    BYPRODUCTS ${folder}/${name}.cubin
    DEPENDS ${public_headers} registers/Listen.cmake registers/kernels.cu registers/kernels.h
    COMMENT "Counting the registers of bench/registers/kernels.cu (${name})" VERBATIM)
  target_sources(headrace_bench PRIVATE ${folder}/${name}.c)
endforeach()
target_compile_definitions(headrace_bench PUBLIC BENCH_WITH_REGISTERS)
