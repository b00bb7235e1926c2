#!/bin/sh
# Stands in for gcc's own programs and for the linkers during `ucx-paths run`. Compilers seek these
# on COMPILER_PATH, so this has the last word whichever flags a build sets for itself.
set -f
name=${0##*/}
. "${0%/*}/settings"
newline='
'

IFS=:
others=
for directory in $COMPILER_PATH; do
  [ -e "$directory/stand_in.sh" ] || others=${others:+$others:}$directory
done

case $name in cc1*)
  real=$(COMPILER_PATH=$others "${COLLECT_GCC:-gcc}" "-print-prog-name=$name")
  exec "$real" -I "$workspace/include" "$@"
esac

find_in() {
  for directory in $1; do
    real=$directory/$name
    [ -x "$real" ] && [ ! -e "$directory/stand_in.sh" ] && return
  done
  return 1
}
# clang keeps its linker beside itself, and does not say where that is.
if ! { find_in "$others" ||
  { caller=$(command -p readlink "/proc/$PPID/exe"); find_in "${caller%/*}:$PATH"; }; }; then
  echo "ucx-paths: there is no $name on PATH" >&2
  exit 127
fi
# collect2 goes on to call ld.
[ "$UCXPATHS_LINKING" ] && exec "$real" "$@"
export UCXPATHS_LINKING=1

words=$(for word; do
  case $word in
    @*) command -p xargs printf '%s\n' <"${word#@}" ;;
    *) printf '%s\n' "$word" ;;
  esac
done)

IFS=$newline
output=a.out previous= static= named= shared= by_path= run_path= ahead= passed_ucx=
for word in $words; do
  case $previous in
    -o) output=$word word= ;;
    -rpath | --rpath | -R) run_path=$run_path:$word word= ;;
    -soname | -h) word= ;;
    -l | --library) word=-l$word ;;
    -L) word=-L$word ;;
  esac
  case $word in
    -rpath=* | --rpath=* | -R?*) run_path=$run_path:/${word#*[=R]} ;;
    -L?*)
      [ -e "${word#-L}/libucp.so" ] || [ -e "${word#-L}/libucp.a" ] && passed_ucx=1
      [ "$passed_ucx" ] || ahead=$ahead$word$newline ;;
    -static | -Bstatic | -r) static=1 ;;
    -Bdynamic) static= ;;
    -luc[ptsm] | --library=uc[ptsm]) named=1; [ "$static" ] || shared=1 ;;
    libuc[ptsm].so* | *[/:]libuc[ptsm].so*) named=1 shared=1 by_path=1 ;;
    libuc[ptsm].a | *[/:]libuc[ptsm].a) named=1 ;;
  esac
  previous=$word
done
[ "$named" ] || exec "$real" "$@"

# UCX's directory may hold other libraries too, so it goes ahead only where it has a rival.
ahead=$ahead-L$workspace/lib
if [ "$shared" ]; then
  # The linker reads this variable only on a line with no run path.
  if [ -z "$run_path" ] && [ "$LD_RUN_PATH" ]; then
    run_path=$LD_RUN_PATH
    set -- "$@" -rpath "$run_path"
  fi
  IFS=:
  rival=
  for directory in $run_path; do
    case $directory in *\$*) rival=1 ;; ?*) [ -e "$directory/libucp.so.0" ] && rival=1 ;; esac
  done
  if [ "$rival" ]; then set -- -rpath "$lib_dir" "$@"; else set -- "$@" -rpath "$lib_dir"; fi
  # As in ucx_paths.link_flags. setuptools asks for DT_RUNPATH after all of those flags.
  set -- "$@" --disable-new-dtags -Bdynamic --no-as-needed -lucp -luct -lucs -lucm
fi
IFS=$newline
"$real" $ahead "$@"
status=$?

if [ "$status" = 0 ]; then
  # Most of configure's probes call nothing of UCX, and are spared the start of Python.
  [ -f "$output" ] && LC_ALL=C command -p grep -q 'uc[ptsm]_' -- "$output" || exit 0
else
  # Beside another UCX's library, the linker speaks only of undefined symbols.
  [ "$by_path" ] || exit "$status"
fi
printf '%s\n' "$ahead" "$words" | check_link "$output" && exit "$status"
[ -f "$output" ] && command -p rm -f -- "$output"
exit 1
