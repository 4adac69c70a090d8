/* Checks the numbers in the names of a table's parts. */
#ifndef TENSORFILE_NUMBERING_H
#define TENSORFILE_NUMBERING_H

#include "tensorfile/name_list.h"

/* For the sorted names from `first` on, which `pattern` has matched. Fails, with the name, if their
 * numbers show that one is missing: all later rows would have the wrong ids. So they would if the
 * numbers were hexadecimal. */
int hr_check_numbering(const name_list *list, size_t first, const char *pattern);

#endif
