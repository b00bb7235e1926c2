#!/bin/sh
# Stands in for the linker during `ucx-paths run`. setuptools asks for DT_RUNPATH after all of our
# flags if an extension has runtime_library_dirs, and LD_LIBRARY_PATH would then win.
set -f
IFS=:
for directory in $COMPILER_PATH $PATH; do
  linker=$directory/${0##*/}
  if [ -x "$linker" ] && [ ! -e "$directory/last_word.sh" ]; then
    exec "$linker" "$@" --disable-new-dtags
  fi
done
echo "ucx-paths: there is no ${0##*/} on PATH" >&2
exit 127
