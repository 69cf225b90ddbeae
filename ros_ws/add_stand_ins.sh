#!/bin/sh
# Usage: add_stand_ins.sh PACKAGE...
# Builds a stand-in for each message package that `python` cannot find. It has the same name and fields as the
# real one, so the two are identical on the wire; where the real one exists, nothing is built.
set -eu
cd "$(dirname "$0")"

missing=$(python -c 'import importlib.util, sys
print(*(f"stand_ins/{name}" for name in sys.argv[1:] if not importlib.util.find_spec(name)), end="")' "$@")
[ -n "$missing" ] || exit 0

if [ -n "${ROS_DISTRO:-}" ]; then
    set -- # into this workspace
else
    prefix=$(python -c 'import sys; print(sys.prefix)')
    set -- --merge-install --install-base "$prefix" --build-base "$prefix/build" # beside the wheels
    export AMENT_PREFIX_PATH="$prefix" CMAKE_PREFIX_PATH="$prefix"
    # The wheels name include folders of the machine that built them.
    sed -i 's#"/opt/python/[^"]*"#""#' "$prefix"/share/*/cmake/export_*generator_pyExport.cmake
fi
# shellcheck disable=SC2086
python -m colcon --log-level error build "$@" --base-paths $missing \
    --cmake-args --no-warn-unused-cli -Wno-dev -DBUILD_TESTING=OFF -DPython3_EXECUTABLE="$(command -v python)"
