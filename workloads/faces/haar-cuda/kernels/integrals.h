// Resizes the images and integrates each strip. All sums wrap at 32 bits, as on the CPU.
#pragma once

#include "layout.h"

// A column's pixels are fetched this many at a time, so that their loads overlap.
constexpr u32 ROWS_AT_ONCE = 4;

struct Tap {
    u32 first, second, weight;
};

MESH_DEVICE Tap unpack_tap(u32 packed) {
    const u32 first = packed >> 10;
    return {first, first + (packed >> 9 & 1), packed & 511};
}

MESH_DEVICE u32 blend(u32 first, u32 second, u32 weight) { return first * (256 - weight) + second * weight; }

MESH_DEVICE u32 level_pixel(const Pass& pass, const Strip& strip, Tap column, u32 y) {
    const Tap row = unpack_tap(pass.taps[strip.row_taps + y]);
    const u8* upper = pass.pixels + (strip.first_pixel + row.first * strip.image_width);
    const u8* lower = pass.pixels + (strip.first_pixel + row.second * strip.image_width);
    const u32 above = blend(upper[column.first], upper[column.second], column.weight);
    const u32 below = blend(lower[column.first], lower[column.second], column.weight);
    return (blend(above, below, row.weight) + 32768) >> 16;
}

MESH_DEVICE void sum_column(const Pass& pass, const Strip& strip, u32 x) {
    // The leading column and row of an integral are zero.
    const u32 mask = x == 0 ? 0 : 255;
    const Tap column = unpack_tap(pass.taps[strip.column_taps + (x == 0 ? 0 : x - 1)]);
    const u32 height = strip.rows - 1;
    u32 cell = strip.first_cell + x;
    u32 sum = 0;
    u32 square = 0;
    pass.sums[cell] = 0;
    pass.squares[cell] = 0;
    for (u32 top = 0; top < height; top += ROWS_AT_ONCE) {
        u32 pixels[ROWS_AT_ONCE];
#pragma unroll
        for (u32 row = 0; row < ROWS_AT_ONCE; ++row) {
            pixels[row] = mask & level_pixel(pass, strip, column, top + row < height ? top + row : top);
        }
#pragma unroll
        for (u32 row = 0; row < ROWS_AT_ONCE; ++row) {
            if (top + row < height) {
                cell += strip.pitch;
                pass.sums[cell] = sum += pixels[row];
                pass.squares[cell] = square += pixels[row] * pixels[row];
            }
        }
    }
}

// A thread a column: resizes, and sums downwards. The levels' pixels are never stored.
MESH_KERNEL void haar_sum_columns(Arguments<Pass> pass) {
    for (u32 column = grid_thread(); column < pass.columns; column += grid_threads()) {
        const Strip strip = pass.strips[find_strip(pass, &Strip::first_column, column)];
        sum_column(pass, strip, column - strip.first_column);
    }
}

// A warp a row: sums to the right, which completes both integrals.
MESH_KERNEL void haar_sum_rows(Arguments<Pass> pass) {
    for (u32 row = grid_warp(); row < pass.rows; row += grid_warps()) {
        const Strip strip = pass.strips[find_strip(pass, &Strip::first_row, row)];
        const u32 start = strip.first_cell + (row - strip.first_row) * strip.pitch;
        u32 sum = 0;
        u32 square = 0;
        for (u32 left = 0; left < strip.pitch; left += WARP_SIZE) {
            const bool inside = left + lane_index() < strip.pitch;
            const u32 cell = start + (inside ? left + lane_index() : 0);
            const u32 column_sum = inside ? pass.sums[cell] : 0;
            const u32 column_square = inside ? pass.squares[cell] : 0;
            sum += warp_prefix_sum(column_sum);
            square += warp_prefix_sum(column_square);
            if (inside) {
                pass.sums[cell] = sum;
                pass.squares[cell] = square;
            }
            sum = shuffle(sum, WARP_SIZE - 1);
            square = shuffle(square, WARP_SIZE - 1);
        }
    }
}

// The entry that makes the smallest tilted rectangle above it, of two pixels, sum correctly.
MESH_DEVICE u32 tilted_entry(const Pass& pass, u32 cell, u32 pitch) {
    const u32 above = cell - pitch;
    const u32 top = above - pitch;
    const u32 two_pixels = pass.sums[cell] - pass.sums[cell - 1] - pass.sums[top] + pass.sums[top - 1];
    return pass.tilted[above - 1] + pass.tilted[above + 1] - pass.tilted[top] + two_pixels;
}

// A block a strip, row after row. Larger rectangles are tiled by the smallest, so the border may hold
// anything.
MESH_KERNEL void haar_sum_tilted(Arguments<Pass> pass) {
    for (u32 index = block_index(); index < pass.strip_count; index += block_count()) {
        const Strip strip = pass.strips[index];
        for (u32 y = 0; y < strip.rows; ++y) {
            for (u32 x = thread_index(); x < strip.pitch; x += block_size()) {
                const u32 cell = strip.first_cell + y * strip.pitch + x;
                const bool on_border = y < 2 || x == 0 || x + 1 == strip.pitch;
                pass.tilted[cell] = on_border ? 0 : tilted_entry(pass, cell, strip.pitch);
            }
            sync_block();
        }
    }
}
