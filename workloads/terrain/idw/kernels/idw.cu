// Inverse-distance sums. A thread adds up one cell, in the order and with the roundings of cpu.rs.
//
// A warp takes a patch of cells, and all its lanes walk the same samples, so that each load is a broadcast. A
// sample that is out of a cell's reach adds nothing, so walking more of them than the CPU does changes no
// bit.
#include "mesh_cuda.h"

constexpr int PATCH_WIDTH = 8;
constexpr int PATCH_HEIGHT = 4;

struct Rect {
    int west, south, east, north;
};

struct Sample {
    double x, y, z;
};

struct Sum {
    double weights, heights;
};

// Mirrors `Pass` in gpu.rs.
struct Pass {
    const Sample* samples;
    const u32* starts;
    const int* half_widths;
    Sum* sums;
    Rect bins;
    Rect cells;
    double radius_squared;
    double cell_units;
    int margin;
    u32 power;
};

MESH_DEVICE int least(int one, int other) { return one < other ? one : other; }
MESH_DEVICE int most(int one, int other) { return one > other ? one : other; }

MESH_DEVICE double weigh(double squared, u32 power) {
    double raised = power % 2 == 1 ? __builtin_sqrt(squared) : 1.0;
    for (u32 step = 0; step < power / 2; ++step) {
        raised *= squared;
    }
    return 1.0 / raised;
}

MESH_DEVICE double squared_distance(double x, double y, const Sample& sample) {
    const double across = x - sample.x;
    const double up = y - sample.y;
    return across * across + up * up;
}

// Adds a pair of samples to the cell whose centre is (x, y). At the usual power they share one division.
MESH_DEVICE void add_pair(const Pass& pass, double x, double y, const Sample* pair, Sum& sum) {
    const double squared[2] = {squared_distance(x, y, pair[0]), squared_distance(x, y, pair[1])};
    if (pass.power != 2) {
        for (int half = 0; half < 2; ++half) {
            if (squared[half] < pass.radius_squared) {
                const double weight = weigh(squared[half], pass.power);
                sum.weights += weight;
                sum.heights += weight * pair[half].z;
            }
        }
    } else if (squared[0] < pass.radius_squared || squared[1] < pass.radius_squared) {
        const double shared = 1.0 / (squared[0] * squared[1]);
        const double one = squared[0] < pass.radius_squared ? squared[1] : 0.0;
        const double other = squared[1] < pass.radius_squared ? squared[0] : 0.0;
        sum.weights += (one + other) * shared;
        sum.heights += (one * pair[0].z + other * pair[1].z) * shared;
    }
}

MESH_DEVICE u32 start_of(const Pass& pass, int column, int row) {
    const Rect& bins = pass.bins;
    return pass.starts[(row - bins.south) * (bins.east - bins.west) +
                       least(most(column, bins.west), bins.east) - bins.west];
}

// The sum at cell (x, y) of the patch whose corner is (west, south).
MESH_DEVICE Sum gather(const Pass& pass, int west, int south, int x, int y) {
    const double centre_x = (x + 0.5) * pass.cell_units;
    const double centre_y = (y + 0.5) * pass.cell_units;
    const int top = south + PATCH_HEIGHT - 1;
    const int end_row = least(top + pass.margin + 1, pass.bins.north);
    Sum sum{0.0, 0.0};
    for (int row = most(south - pass.margin, pass.bins.south); row < end_row; ++row) {
        const int half_width = pass.half_widths[most(most(south - row, row - top), 0)];
        const u32 end = start_of(pass, west + PATCH_WIDTH + half_width, row);
        for (u32 index = start_of(pass, west - half_width, row) & ~1U; index < end; index += 2) {
            add_pair(pass, centre_x, centre_y, pass.samples + index, sum);
        }
    }
    return sum;
}

MESH_KERNEL void idw_gather(Arguments<Pass> pass) {
    const Rect& cells = pass.cells;
    const int width = cells.east - cells.west;
    const int patches_across = (width + PATCH_WIDTH - 1) / PATCH_WIDTH;
    const int patches = patches_across * ((cells.north - cells.south + PATCH_HEIGHT - 1) / PATCH_HEIGHT);
    const int lane = static_cast<int>(lane_index());
    for (int patch = static_cast<int>(grid_warp()); patch < patches;
         patch += static_cast<int>(grid_warps())) {
        const int west = cells.west + patch % patches_across * PATCH_WIDTH;
        const int south = cells.south + patch / patches_across * PATCH_HEIGHT;
        const int x = west + lane % PATCH_WIDTH;
        const int y = south + lane / PATCH_WIDTH;
        if (x < cells.east && y < cells.north) {
            pass.sums[(y - cells.south) * width + x - cells.west] = gather(pass, west, south, x, y);
        }
    }
}
