#!/bin/sh
# manual_page.sh PROGRAM OUT writes headrace(1) from the program's --help, so the two always agree.
set -eu
program=$1

# Turns one command's --help into a subsection.
to_roff() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\\&&/" | awk '
        /^Usage: /    { sub(/^Usage: /, ""); print ".B " $0; next }
        /^$/          { list = 0; print ".PP"; next }
        /^Commands:$/ { list = "^[a-z]+"; print; next }
        /^Options.*:$/ { list = "^(\\\\-., )?\\\\-\\\\-[^ ]+( [A-Z][^ a-z]*( |$))?"; print; next }
        list && sub(/^ +/, "") && match($0, list) {
            print ".TP\n.B " substr($0, 1, RLENGTH)
            $0 = substr($0, RLENGTH + 1)
            sub(/^ +/, "\\\\\\&")
        }
        { print }'
}

# describe WORD...: the command that these words name, then each of its own commands.
describe() {
    help=$("$program" "$@" --help)
    [ $# = 0 ] || echo ".SS \"headrace $*\""
    printf '%s\n' "$help" | to_roff
    [ $# != 0 ] || echo '.SH COMMANDS'
    for word in $(printf '%s\n' "$help" | sed -n '/^Commands:$/,/^$/s/^  \([a-z]*\).*/\1/p'); do
        describe "$@" "$word"
    done
}

{
    cat <<END
.TH HEADRACE 1 "" "$("$program" --version)" "User Commands"
.nh
.ad l
.SH NAME
headrace \\- read and write storage from GPU kernels
.SH DESCRIPTION
END
    describe
    cat <<'END'
.SH STORES
A store is a file, a block device, or a name that starts with
.BR vol: ", " stripe: ", " nbd:// ", " nvme:// " or " sim: .
.SH "SEE ALSO"
The manual in
.IR share/doc/headrace ,
above all
.IR docs/command\-line.md " and " docs/stores.md .
END
} >"$2.new"
mv "$2.new" "$2"
