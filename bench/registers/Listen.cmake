# A script for Registers.cmake. It writes FOLDER/NAME.c, which defines the text compiled_NAME: the
# compiler's version, ptxas's report, and the cubin's constant banks, which that report leaves out.
set(flags -arch=sm_90 -cubin -Xptxas=-v)
if(NAME STREQUAL "twins")
  list(APPEND flags -DWITH_PLAIN_TWINS)
endif()
if(HOST_COMPILER)
  list(APPEND flags -ccbin=${HOST_COMPILER})
endif()
set(ENV{LC_ALL} C)
execute_process(
  COMMAND ${NVCC} ${flags} -I${INCLUDE} ${CMAKE_CURRENT_LIST_DIR}/kernels.cu
    -o ${FOLDER}/${NAME}.cubin
  OUTPUT_VARIABLE said ERROR_VARIABLE said RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${said}")
endif()
execute_process(COMMAND ${READELF} --section-headers --wide ${FOLDER}/${NAME}.cubin
  OUTPUT_VARIABLE sections ERROR_QUIET)

string(REGEX MATCHALL " \\.nv\\.constant[^\n]*\n" banks "${sections}")
string(JOIN "" text "nvcc ${VERSION} for sm_90\n" "${said}" ${banks})
string(HEX "${text}" digits)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," letters "${digits}")
file(WRITE ${FOLDER}/${NAME}.c "const char compiled_${NAME}[] = {${letters} 0};\n")
