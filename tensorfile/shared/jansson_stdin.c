/* Distributions compile the static Jansson for programs. Its one use of `stdin`, to name the source
 * in json_loadf(), then cannot be linked into a shared object. The linker's --wrap sends that use
 * here, so that users need no libjansson.so. Nothing calls json_loadf(). */
#include <stdio.h>

FILE *stdin_for_jansson __asm__("__wrap_stdin");
