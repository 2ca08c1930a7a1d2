// Runs a kernel on the calling thread, for tests: a fibre for each GPU thread, one block after another.
//
// Each warp runs as far as it can before the next one starts, so a missing barrier gives wrong results.
// Races between blocks cannot show.

// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "mesh_cuda.h"

namespace {

constexpr size_t STACK_BYTES = size_t{64} << 10;

enum class Wait : u8 { Warp, Block, Finished };

struct Fibre {
    jmp_buf registers;
    Wait wait;
    // Lanes offer values in turn in two slots, so that one may run on while others still read its last.
    u32 offers[2];
    u32 exchanges;
    alignas(16) char stack[STACK_BYTES];
};

struct Launch {
    void (*kernel)(const void*);
    const void* arguments;
    u32 blocks;
    u32 threads;
    u32 block;
    u32 thread;
    Fibre* fibres;
    jmp_buf scheduler;
};

thread_local Launch launch;

// ucontext only starts the fibres: its switches make a system call each, and these make none.
__attribute__((noinline)) void jump(jmp_buf from, jmp_buf to) {
    if (_setjmp(from) == 0) {
        _longjmp(to, 1);
    }
}

void wait_for(Wait wait) {
    Fibre& fibre = launch.fibres[launch.thread];
    fibre.wait = wait;
    jump(fibre.registers, launch.scheduler);
}

void run_fibre() {
    for (;;) {
        launch.fibres[launch.thread].exchanges = 0;
        wait_for(Wait::Finished);
        launch.kernel(launch.arguments);
    }
}

__attribute__((noinline)) void start_fibre(u32 thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = launch.fibres[thread].stack;
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_link = nullptr;
    makecontext(&context, run_fibre, 0);
    launch.thread = thread;
    if (_setjmp(launch.scheduler) == 0) {
        setcontext(&context);
    }
}

bool wait_alike(u32 first, u32 count) {
    for (u32 thread = first; thread < first + count; ++thread) {
        if (launch.fibres[thread].wait != launch.fibres[first].wait) {
            return false;
        }
    }
    return true;
}

// Runs a warp to its next block barrier or its end. Fails if its lanes part ways.
bool run_warp(u32 first) {
    do {
        for (launch.thread = first; launch.thread < first + WARP_SIZE; ++launch.thread) {
            jump(launch.scheduler, launch.fibres[launch.thread].registers);
        }
        if (!wait_alike(first, WARP_SIZE)) {
            return false;
        }
    } while (launch.fibres[first].wait == Wait::Warp);
    return true;
}

bool run_block() {
    do {
        for (u32 first = 0; first < launch.threads; first += WARP_SIZE) {
            if (!run_warp(first)) {
                return false;
            }
        }
        if (!wait_alike(0, launch.threads)) {
            return false;
        }
    } while (launch.fibres[0].wait == Wait::Block);
    return true;
}

// Offers a value to the warp, and returns the slot that holds every lane's.
u32 exchange(u32 value) {
    Fibre& fibre = launch.fibres[launch.thread];
    const u32 slot = fibre.exchanges++ % 2;
    fibre.offers[slot] = value;
    wait_for(Wait::Warp);
    return slot;
}

u32 offer_of(u32 lane, u32 slot) { return launch.fibres[launch.thread - lane_index() + lane].offers[slot]; }

} // namespace

u32 thread_index() { return launch.thread; }
u32 block_index() { return launch.block; }
u32 block_size() { return launch.threads; }
u32 block_count() { return launch.blocks; }

void sync_block() { wait_for(Wait::Block); }

u32 ballot(bool vote) {
    const u32 slot = exchange(vote ? 1 : 0);
    u32 votes = 0;
    for (u32 lane = 0; lane < WARP_SIZE; ++lane) {
        votes |= offer_of(lane, slot) << lane;
    }
    return votes;
}

u32 shuffle(u32 value, u32 lane) { return offer_of(lane % WARP_SIZE, exchange(value)); }

u32 atomic_add(u32* counter, u32 amount) {
    const u32 earlier = *counter;
    *counter += amount;
    return earlier;
}

void atomic_max(int* greatest, int value) { *greatest = *greatest > value ? *greatest : value; }

// `threads` is a whole number of warps. Fails if threads part ways at a barrier, or for lack of memory.
extern "C" bool mesh_shim_launch(void (*kernel)(const void*), const void* arguments, u32 blocks,
                                 u32 threads) {
    launch = {kernel, arguments, blocks, threads, 0, 0, static_cast<Fibre*>(malloc(threads * sizeof(Fibre))),
              {}};
    bool sound = launch.fibres != nullptr;
    for (u32 thread = 0; sound && thread < threads; ++thread) {
        start_fibre(thread);
    }
    // Last block first: a GPU promises no order, and kernels are likelier to assume the other one.
    for (launch.block = blocks; sound && launch.block-- > 0;) {
        sound = run_block();
    }
    free(launch.fibres);
    return sound;
}
