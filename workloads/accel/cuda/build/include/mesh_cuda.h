// The built-ins that kernels use, for two targets: PTX, with no CUDA toolkit, and the host shim of the tests.
//
// A kernel is written `MESH_KERNEL void name(Arguments<Struct> arguments)` and runs on a one-dimensional
// grid. Every lane of a warp must reach each warp operation, and every thread of a block each `sync_block`.
#pragma once

using u8 = __UINT8_TYPE__;
using u16 = __UINT16_TYPE__;
using u32 = __UINT32_TYPE__;
using u64 = __UINT64_TYPE__;

constexpr u32 WARP_SIZE = 32;

#ifdef __CUDA__

#define MESH_KERNEL extern "C" __attribute__((global))
#define MESH_DEVICE __attribute__((device, always_inline)) inline
#define MESH_SHARED __attribute__((shared))

template <typename T> using Arguments = const T;

constexpr u32 ALL_LANES = 0xffffffff;

MESH_DEVICE u32 thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
MESH_DEVICE u32 block_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
MESH_DEVICE u32 block_size() { return __nvvm_read_ptx_sreg_ntid_x(); }
MESH_DEVICE u32 block_count() { return __nvvm_read_ptx_sreg_nctaid_x(); }

MESH_DEVICE void sync_block() { __syncthreads(); }

// Bit N is set if lane N's `vote` is.
MESH_DEVICE u32 ballot(bool vote) { return __nvvm_vote_ballot_sync(ALL_LANES, vote); }

// The `value` of lane `lane % WARP_SIZE`.
MESH_DEVICE u32 shuffle(u32 value, u32 lane) {
    return __nvvm_shfl_sync_idx_i32(ALL_LANES, static_cast<int>(value), static_cast<int>(lane % WARP_SIZE),
                                    WARP_SIZE - 1);
}

// Returns the counter's earlier value.
MESH_DEVICE u32 atomic_add(u32* counter, u32 amount) {
    return __nvvm_atom_add_gen_i(reinterpret_cast<int*>(counter), static_cast<int>(amount));
}

MESH_DEVICE void atomic_max(int* greatest, int value) { __nvvm_atom_max_gen_i(greatest, value); }

#else

#define MESH_KERNEL extern "C"
#define MESH_DEVICE inline
// A thread of the host runs one block at a time.
#define MESH_SHARED static thread_local

// The shim passes a pointer to the arguments.
template <typename T> using Arguments = const T&;

u32 thread_index();
u32 block_index();
u32 block_size();
u32 block_count();
void sync_block();
u32 ballot(bool vote);
u32 shuffle(u32 value, u32 lane);
u32 atomic_add(u32* counter, u32 amount);
void atomic_max(int* greatest, int value);

#endif

MESH_DEVICE float shuffle(float value, u32 lane) {
    return __builtin_bit_cast(float, shuffle(__builtin_bit_cast(u32, value), lane));
}

MESH_DEVICE u32 lane_index() { return thread_index() % WARP_SIZE; }
MESH_DEVICE u32 grid_thread() { return block_index() * block_size() + thread_index(); }
MESH_DEVICE u32 grid_threads() { return block_count() * block_size(); }
MESH_DEVICE u32 grid_warp() { return grid_thread() / WARP_SIZE; }
MESH_DEVICE u32 grid_warps() { return grid_threads() / WARP_SIZE; }

// The wrapping sum of `value` over this lane and those below it.
MESH_DEVICE u32 warp_prefix_sum(u32 value) {
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        const u32 below = shuffle(value, lane_index() - distance);
        value += lane_index() >= distance ? below : 0;
    }
    return value;
}

// Appends the `item` of each lane that has `keep` set to a list, with one atomic for the warp.
template <typename T> MESH_DEVICE void warp_append(T* list, u32* length, const T& item, bool keep) {
    const u32 kept = ballot(keep);
    if (kept == 0) {
        return;
    }
    const u32 start = shuffle(lane_index() == 0 ? atomic_add(length, __builtin_popcount(kept)) : 0, 0);
    if (keep) {
        list[start + __builtin_popcount(kept & ((1U << lane_index()) - 1))] = item;
    }
}
