# What every command needs: options, progress, outputs and text input.
headrace_add_app(headrace_app_common headrace_static)
target_include_directories(headrace_app_common PUBLIC ../.. ../../src)
headrace_use_library(headrace_app_common HR_WITH_JANSSON jansson.h jansson
  "the commands will have no --json")
