/* Finding the model in a folder, as transformers, diffusers and the hub lay one out. */
#ifndef TENSORFILE_MODEL_FOLDER_H
#define TENSORFILE_MODEL_FOLDER_H

#include <limits.h>

/* Writes the path of the folder's safetensors file or index. Returns -ENOENT if it has none, and
 * -EINVAL, with the choices, if it is not clear which is meant. */
int hr_model_folder_find(const char *folder, char path[PATH_MAX]);

#endif
