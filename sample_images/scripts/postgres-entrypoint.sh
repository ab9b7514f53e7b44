#!/usr/bin/env bash
# Create the cluster on first start, drop root, then run the command.
set -Eeo pipefail

if [ "${1:0:1}" = - ]; then
    set -- postgres "$@"
fi

if [ "$1" = postgres ]; then
    if [ "$(id -u)" = 0 ]; then
        install -d -o postgres -g postgres -m 700 "$PGDATA"
        exec gosu postgres "$BASH_SOURCE" "$@"
    fi
    if [ ! -s "$PGDATA/PG_VERSION" ]; then
        # initdb needs a passwd entry, which an arbitrary --user lacks.
        if ! getent passwd "$(id -u)" >/dev/null; then
            export LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libnss_wrapper.so
            export NSS_WRAPPER_PASSWD="$(mktemp)" NSS_WRAPPER_GROUP=/etc/group
            echo "postgres:x:$(id -u):$(id -g)::$PGDATA:/bin/false" >"$NSS_WRAPPER_PASSWD"
        fi
        initdb --username="${POSTGRES_USER:-postgres}"
        unset LD_PRELOAD NSS_WRAPPER_PASSWD NSS_WRAPPER_GROUP
    fi
fi

exec "$@"
