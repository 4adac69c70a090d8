#!/bin/sh
# Shows that `make demo` and `make test` set themselves up, on a new Debian root that has only make.
# It runs the last commit, and takes root, debootstrap, a network, 8 GB and 20 minutes on two cores.
set -eu
[ $# -ge 1 ] && [ $# -le 2 ] || {
    echo "usage: $0 NEW_FOLDER [SUITE]" >&2
    exit 2
}
mkdir -- "$1"
root=$(realpath -- "$1")
cd "$(dirname "$0")/.."

# inside USER COMMAND. The mounts end with the command, so the root can be removed safely.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --mount sh -ec '
        mount --bind "$0" "$0" # Tests can only make private mounts if / is a mount point.
        mount -t proc proc "$0/proc"
        mount --rbind /sys "$0/sys"
        mount --rbind /dev "$0/dev"
        exec chroot --userspec="$1:$1" "$0" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp \
            LANG=C.UTF-8 SSL_CERT_FILE=/etc/host.crt PIP_CERT=/etc/host.crt sh -ec "$2"' \
        "$root" "$1" "$2"
}

debootstrap --variant=minbase --include=make "${2:-stable}" "$root"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host.crt"
cp /etc/hosts "$root/etc/hosts"
for copy in root nobody; do
    git clone --quiet --no-hardlinks . "$root/srv/$copy"
done
chown -R 65534:65534 "$root/srv/nobody"

inside 0 'cd /srv/root && make demo'
inside 65534 'cd /srv/nobody && make demo'
inside 0 'cd /srv/root && make test'
