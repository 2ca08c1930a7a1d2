// Judges windows, with the arithmetic of mesh-haar's exact path, operation for operation.
#pragma once

#include "layout.h"

// A window is too flat to judge unless its area times its normalising factor is below this.
constexpr double FLATNESS_LIMIT = 0.1;

struct Window {
    u32 cell, pitch;
    float normaliser;
};

// The sum over the parallelogram whose sides, from `corner`, span `across` and `down` cells.
MESH_DEVICE u32 corner_sum(const u32* plane, u32 corner, u32 across, u32 down) {
    return plane[corner] - plane[corner + across] - plane[corner + down] + plane[corner + across + down];
}

// Sets the window's normaliser, and says whether it has the contrast to be judged.
MESH_DEVICE bool normalise(const Pass& pass, Window& window) {
    const u32 width = pass.window_width - 2;
    const u32 height = pass.window_height - 2;
    const u32 corner = window.cell + window.pitch + 1;
    const double area = width * height;
    const double sum = corner_sum(pass.sums, corner, width, height * window.pitch);
    const double spread = area * corner_sum(pass.squares, corner, width, height * window.pitch) - sum * sum;
    window.normaliser = static_cast<float>(1.0 / __builtin_sqrt(spread));
    return spread > 0 && area * static_cast<double>(window.normaliser) < FLATNESS_LIMIT;
}

MESH_DEVICE float feature_value(const Pass& pass, const Window& window, const Node& node) {
    const bool tilted = node.tilted != 0;
    const u32* plane = tilted ? pass.tilted : pass.sums;
    const u32 across = tilted ? window.pitch + 1 : 1;
    const u32 down = tilted ? window.pitch - 1 : window.pitch;
    float total = 0;
#pragma unroll
    for (u32 index = 0; index < 3; ++index) {
        // A missing second rectangle is all zeros. Adding it anyway lets the loads of both overlap.
        if (index < 2 || node.rect_count == 3) {
            const Rect rect = node.rects[index];
            const u32 corner = window.cell + rect.y * window.pitch + rect.x;
            const u32 sum = corner_sum(plane, corner, rect.width * across, rect.height * down);
            total += rect.weight * static_cast<float>(sum);
        }
    }
    return total * window.normaliser;
}

MESH_DEVICE float tree_vote(const Pass& pass, const Window& window, u32 tree) {
    for (u32 index = tree;;) {
        const Node node = pass.nodes[index];
        const bool goes_left = feature_value(pass, window, node) < node.threshold;
        index = goes_left ? node.left.node : node.right.node;
        if (index == 0) {
            return goes_left ? node.left.vote : node.right.vote;
        }
    }
}

MESH_DEVICE bool passes(const Pass& pass, const Window& window, Stage stage) {
    double votes = 0;
    for (u32 tree = stage.first_tree; tree < stage.end_tree; ++tree) {
        votes += static_cast<double>(tree_vote(pass, window, tree));
    }
    return votes >= static_cast<double>(stage.threshold);
}

// As `passes`, with the warp's lanes sharing the trees. The votes are still added in the file's order.
MESH_DEVICE bool warp_passes(const Pass& pass, const Window& window, Stage stage) {
    double votes = 0;
    for (u32 first = stage.first_tree; first < stage.end_tree; first += WARP_SIZE) {
        const u32 trees = stage.end_tree - first < WARP_SIZE ? stage.end_tree - first : WARP_SIZE;
        const float vote = lane_index() < trees ? tree_vote(pass, window, first + lane_index()) : 0;
        for (u32 lane = 0; lane < trees; ++lane) {
            votes += static_cast<double>(shuffle(vote, lane));
        }
    }
    return votes >= static_cast<double>(stage.threshold);
}

// OpenCV skips the position after a window that stage 0 rejects, and a skipped window causes no skip. So
// `position`, from 1 to 32, is skipped when an odd run of `rejected` bits lies just below it.
MESH_DEVICE bool follows_odd_run(u32 rejected, u32 position) {
    return __builtin_clzll(~(u64{rejected} << (64 - position))) % 2 == 1;
}

// A warp a row of windows: the variance test, stage 0 and its skip rule.
MESH_KERNEL void haar_first_stage(Arguments<Pass> pass) {
    const u32 lane = lane_index();
    for (u32 row = grid_warp(); row < pass.window_rows; row += grid_warps()) {
        const u32 index = find_strip(pass, &Strip::first_window_row, row);
        const Strip strip = pass.strips[index];
        const u32 start = strip.first_cell + (row - strip.first_window_row) * strip.step * strip.pitch;
        bool skips_first = false;
        for (u32 left = 0; left < strip.windows_across; left += WARP_SIZE) {
            Window window = {start + (left + lane) * strip.step, strip.pitch, 0};
            const bool is_judged =
                left + lane < strip.windows_across && !(lane == 0 && skips_first) && normalise(pass, window);
            const bool passed = is_judged && passes(pass, window, pass.stages[0]);
            const u32 rejected = ballot(is_judged && !passed);
            const bool is_skipped = lane > 0 && follows_odd_run(rejected, lane);
            skips_first = follows_odd_run(rejected, WARP_SIZE);
            const Survivor survivor = {window.cell, index, window.normaliser};
            warp_append(pass.leaving, &pass.counts[0], survivor, passed && !is_skipped);
        }
    }
}

MESH_DEVICE Window window_of(const Pass& pass, const Survivor& survivor) {
    return {survivor.cell, pass.strips[survivor.strip].pitch, survivor.normaliser};
}

// A thread a survivor, through a few stages. Those that remain are packed together again.
MESH_KERNEL void haar_early_stages(Arguments<Pass> pass) {
    const u32 count = pass.counts[pass.group - 1];
    for (u32 first = grid_warp() * WARP_SIZE; first < count; first += grid_threads()) {
        bool alive = first + lane_index() < count;
        const Survivor survivor = pass.entering[alive ? first + lane_index() : first];
        const Window window = window_of(pass, survivor);
        for (u32 stage = pass.first_stage; alive && stage < pass.end_stage; ++stage) {
            alive = passes(pass, window, pass.stages[stage]);
        }
        warp_append(pass.leaving, &pass.counts[pass.group], survivor, alive);
    }
}

// A warp a survivor: by now they are few and the stages long, so a thread each would leave the GPU idle.
MESH_KERNEL void haar_late_stages(Arguments<Pass> pass) {
    const u32 count = pass.counts[pass.group - 1];
    for (u32 index = grid_warp(); index < count; index += grid_warps()) {
        const Survivor survivor = pass.entering[index];
        const Window window = window_of(pass, survivor);
        bool alive = true;
        for (u32 stage = pass.first_stage; alive && stage < pass.end_stage; ++stage) {
            alive = warp_passes(pass, window, pass.stages[stage]);
        }
        if (alive && lane_index() == 0) {
            pass.leaving[atomic_add(&pass.counts[pass.group], 1)] = survivor;
        }
    }
}
