#!/usr/bin/env bash
# Prints the newest released CPython that is on the PATH or under pyenv.
shopt -s nullglob
for python in $(compgen -c python3 | grep -E '^python3(\.[0-9]+)?$' | sort -u) "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python; do
    "$python" -c 'import sys, ensurepip
if sys.version_info.releaselevel == "final": print("%d.%d.%d" % sys.version_info[:3], sys.executable)' 2>/dev/null
done | sort -V | tail -n 1 | cut -d ' ' -f 2-
