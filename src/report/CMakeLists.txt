# The page and charts of `headrace report`. They need only hr_set_error(), from whichever library
# their user links.
add_library(headrace_report STATIC EXCLUDE_FROM_ALL labels.c)
target_include_directories(headrace_report PUBLIC ..)
target_link_libraries(headrace_report PUBLIC headrace_headers m)
headrace_use_library(headrace_report REPORT_WITH_JANSSON jansson.h jansson
  "headrace report will refuse to run")
if(JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  target_sources(headrace_report PRIVATE ${sources})
endif()
