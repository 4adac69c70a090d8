headrace_add_test(fields SOURCES fields.c LIBRARIES headrace_app_common)
