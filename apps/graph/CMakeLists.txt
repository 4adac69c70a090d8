# Graph algorithms on edges that stay on storage, and the files that they read.
headrace_add_app(headrace_graph headrace_app_common m)
