# headrace_find_nvcc(PROBLEM) sets CMAKE_CUDA_COMPILER, or else says in PROBLEM why it cannot.
# A failed search is not remembered, so a toolkit that is installed later is found.
function(headrace_find_nvcc problem)
  set(oldest_version 12.0)
  set(${problem} "" PARENT_SCOPE)
  if(CMAKE_CUDA_COMPILER)
    return()
  endif()

  if(NOT DEFINED ENV{CUDACXX})
    # NVIDIA's packages leave their folder off PATH.
    find_program(nvcc_path nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
      PATH_SUFFIXES bin NO_CACHE)
    if(NOT nvcc_path)
      set(${problem} "nvcc not found" PARENT_SCOPE)
      return()
    endif()
    set(ENV{CUDACXX} "${nvcc_path}")
  endif()

  execute_process(COMMAND "$ENV{CUDACXX}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS oldest_version)
    set(${problem} "$ENV{CUDACXX} is older than CUDA ${oldest_version}" PARENT_SCOPE)
    return()
  endif()

  include(CheckLanguage)
  unset(CMAKE_CUDA_COMPILER CACHE)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    set(${problem} "$ENV{CUDACXX} does not work (it needs a g++ that it supports)" PARENT_SCOPE)
  endif()
endfunction()
