// What the host hands to the kernels. src/layout.rs has the same structs and describes their fields.
#pragma once

#include "mesh_cuda.h"

struct alignas(4) Rect {
    u16 x, y, width, height;
    float weight;
};

struct Branch {
    u32 node;
    float vote;
};

struct alignas(16) Node {
    Rect rects[3];
    u32 rect_count;
    u32 tilted;
    float threshold;
    Branch left, right;
};

struct Stage {
    u32 first_tree, end_tree;
    float threshold;
};

struct Strip {
    u32 first_pixel, image_width;
    u32 column_taps, row_taps;
    u32 first_cell, pitch, rows;
    u32 step, windows_across;
    u32 first_column, first_row, first_window_row;
};

struct Survivor {
    u32 cell, strip;
    float normaliser;
};

struct Pass {
    const u8* pixels;
    const u32* taps;
    const Strip* strips;
    const Node* nodes;
    const Stage* stages;
    u32 *sums, *squares, *tilted;
    const Survivor* entering;
    Survivor* leaving;
    u32* counts;
    u32 strip_count, columns, rows, window_rows;
    u32 window_width, window_height;
    u32 group, first_stage, end_stage;
    u32 padding;
};

static_assert(sizeof(Node) == 64 && sizeof(Stage) == 12 && sizeof(Strip) == 48);
static_assert(sizeof(Survivor) == 12 && sizeof(Pass) == 128);

// The strip that holds item `index` of the pass, where each strip's items start at its field `first`.
MESH_DEVICE u32 find_strip(const Pass& pass, u32 Strip::*first, u32 index) {
    u32 low = 0;
    u32 high = pass.strip_count;
    while (high - low > 1) {
        const u32 middle = low + (high - low) / 2;
        if (pass.strips[middle].*first <= index) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}
