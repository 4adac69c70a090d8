# Headrace inside other programs. Plugins use the public headers alone.
headrace_add_parts()
