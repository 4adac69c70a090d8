# What every command needs: options, progress, outputs and text input.
headrace_add_app(headrace_app_common headrace_tensorfile headrace_static)
