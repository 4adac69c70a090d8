# headrace_add_kernels(TARGET FILE.cu...) adds files of HR_KERNEL()s to a target. Each is compiled
# as C11 for CPU threads, and with nvcc too if Headrace has CUDA and the project has enabled it.
function(headrace_add_kernels target)
  foreach(source ${ARGN})
    get_filename_component(path ${source} ABSOLUTE)
    # Files of one name in two folders need two wrappers.
    file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${path})
    string(MAKE_C_IDENTIFIER ${name} name)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels/${name}.c)
    set(content "#include \"${path}\" /* NOLINT(bugprone-suspicious-include) */\n")
    if(HEADRACE_HAS_CUDA AND CMAKE_CUDA_COMPILER_LOADED)
      string(PREPEND content "#define HR_WITH_CUDA\n")
      target_sources(${target} PRIVATE ${path})
    endif()
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "${content}" @ONLY)
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
endfunction()
