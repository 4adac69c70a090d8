/* Members' names: where they point, and how much of them may be shown. Strings that these calls
 * give are for free(), and NULL means that memory ran out. */
#ifndef HEADRACE_BACKEND_VOLUME_NAMES_H
#define HEADRACE_BACKEND_VOLUME_NAMES_H

#include <stdbool.h>

/* Stands in the pool file for a member whose place is not known. */
#define HR_NO_NAME "-"

/* An absolute path without symbolic links, for a file that need not exist yet. */
int hr_name_in_full(const char *path, char **full);

/* Splits the "POOL#NAME" that follows "vol:". `*volume` points into `name`. */
int hr_name_split_volume(const char *name, char **pool_path, const char **volume);

/* Refuses what cannot be a member, or cannot be a line of the pool file. */
int hr_name_check(const char *name);

/* From what a user typed to what the pool file holds. A path below the pool file's folder becomes
 * relative to it, so that a copy of the folder is a pool of its own. Others become absolute.
 * The same goes for the relative paths in an NBD URI. */
int hr_name_to_keep(const char *pool_path, const char *name, char **kept);

char *hr_name_to_open(const char *pool_path, const char *kept);

/* Whether opening it waits for a server. */
bool hr_name_is_remote(const char *name);

/* The name without a URI's user, password and parameters, except `socket`. */
char *hr_name_shown(const char *name);

/* Takes the secrets of a name, as it was opened, out of a message, in place. */
void hr_name_hide(const char *name, const char *shown, char *text);

/* The name of a volume or a domain, which is `what`. */
int hr_word_check(const char *what, const char *word);

#endif
