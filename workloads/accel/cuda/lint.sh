#!/bin/bash
# Checks the format of all CUDA and C++ under workloads/, and runs clang-tidy on it as device code and as the
# shim compiles it. With --fix it first rewrites the format.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
workloads=$(cd "$here/../.." && pwd)

mapfile -t kernels < <(find "$workloads" -name '*.cu')
mapfile -t host_sources < <(find "$workloads" -name '*.cpp')
mapfile -t headers < <(find "$workloads" -name '*.h')
mapfile -t common_flags < "$here/build/common-flags.txt"
mapfile -t device_flags < "$here/build/device-flags.txt"

format() { clang-format --style="file:$here/.clang-format" "$@" "${kernels[@]}" "${host_sources[@]}" "${headers[@]}"; }
tidy() { clang-tidy --quiet --config-file="$here/.clang-tidy" "$@" "${common_flags[@]}" -I "$here/build/include"; }

if [[ ${1:-} == --fix ]]; then
    format -i
fi
format --dry-run --Werror
tidy "${kernels[@]}" -- "${device_flags[@]}"
tidy "${kernels[@]}" "${host_sources[@]}" -- -xc++
