#!/bin/sh
# udev_record.sh FOLDER gives udev a record of the file system that holds FOLDER, without which
# cuFile refuses its files. It changes the machine, so it is for a throw-away one, and does nothing
# unless HEADRACE_WRITE_UDEV_RECORD=1. A record that has the file system's type is left as it is.
set -eu
if [ "${HEADRACE_WRITE_UDEV_RECORD:-}" != 1 ]; then
    echo "$0: set HEADRACE_WRITE_UDEV_RECORD=1 to let it write to udev's records" >&2
    exit 2
fi
records=${HEADRACE_SYSTEM_ROOT:-}/run/udev/data
drive=$(findmnt --noheadings --raw --output MAJ:MIN --target "$1" | tail -n 1)
type=$(findmnt --noheadings --raw --output FSTYPE --target "$1" | tail -n 1)
mkdir -p "$records"
grep -qs '^E:ID_FS_TYPE=' "$records/b$drive" ||
    printf 'E:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=%s\n' "$type" >>"$records/b$drive"
