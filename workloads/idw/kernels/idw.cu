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
    if (power == 2) {
        return 1.0 / squared;
    }
    double raised = power % 2 == 1 ? __builtin_sqrt(squared) : 1.0;
    for (u32 step = 0; step < power / 2; ++step) {
        raised *= squared;
    }
    return 1.0 / raised;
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
        for (u32 index = start_of(pass, west - half_width, row); index < end; ++index) {
            const Sample sample = pass.samples[index];
            const double across = centre_x - sample.x;
            const double up = centre_y - sample.y;
            const double squared = across * across + up * up;
            if (squared < pass.radius_squared && squared > 0.0) {
                const double weight = weigh(squared, pass.power);
                sum.weights += weight;
                sum.heights += weight * sample.z;
            }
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
