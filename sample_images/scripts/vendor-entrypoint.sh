#!/bin/bash
# Print each .txt part and source each .sh part, then run the command.
shopt -s nullglob

for part in "$(dirname "${BASH_SOURCE[0]}")"/entrypoint.d/*; do
    case "$part" in
        *.txt) cat "$part" ;;
        *.sh) source "$part" ;;
    esac
done

exec "${@:-/bin/bash}"
