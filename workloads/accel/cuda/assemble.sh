#!/bin/bash
# Compiles every CUDA kernel under workloads/ as the build does, and has NVIDIA's ptxas assemble it for the oldest card that
# is supported and for two later ones. It installs ptxas under the target folder, and needs no GPU.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
workloads=$(cd "$here/../.." && pwd)
tools=${CARGO_TARGET_DIR:-$workloads/../target}/ptxas
cards=(sm_75 sm_90 sm_120)

find_ptxas() { compgen -G "$tools/lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas"; }
if ! find_ptxas >/dev/null; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check nvidia-cuda-nvcc-cu12==12.9.86
fi
ptxas=$(find_ptxas)

mapfile -t kernels < <(find "$workloads" -name '*.cu')
((${#kernels[@]}))
mapfile -t flags < <(cat "$here"/build/{common,device}-flags.txt)
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
for kernel in "${kernels[@]}"; do
    "${MESH_CLANG:-clang++}" "${flags[@]}" -I "$here/build/include" -S -o "$work/kernel.ptx" "$kernel"
    for card in "${cards[@]}"; do
        "$ptxas" --warning-as-error --gpu-name "$card" --output-file "$work/kernel.cubin" "$work/kernel.ptx"
    done
    count=$(grep --count '^.visible .entry' "$work/kernel.ptx")
    echo "assembled the $count kernels of ${kernel##*/} for ${cards[*]}"
done
