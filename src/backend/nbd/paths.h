/* The parameters of an NBD URI that name files, for those who keep a URI to open it elsewhere. */
#ifndef HEADRACE_BACKEND_NBD_PATHS_H
#define HEADRACE_BACKEND_NBD_PATHS_H

/* Returns the path to use in place of `path`, for free(), or NULL if memory ran out. */
typedef char *hr_nbd_path_mover(const char *base, const char *path);

/* A copy of the URI, for free(), with each relative path put through `move`; or NULL if memory ran
 * out. What is not valid stays as it is, to be refused when it is opened. */
char *hr_nbd_move_paths(const char *uri, hr_nbd_path_mover *move, const char *base);

#endif
