// Fills one layer of a chart, which chart.rs describes. A warp's lanes are the spans of a block, so a rule is
// one broadcast load, and a symbol's scores are read from neighbouring addresses.
#include "mesh_cuda.h"

constexpr int IMPOSSIBLE = -(1 << 29);
constexpr u32 TILE_PAIRS = 128;

struct Pair {
    u32 left, right;
};

// A term's pair or a unary rule's child, and the rule's score.
struct alignas(8) Link {
    u32 index;
    int score;
};

struct Origin {
    u32 sentence, position;
};

template <typename T> struct Lists {
    const u32* starts;
    const T* items;
};

// Mirrors `Pass` in gpu.rs.
struct Pass {
    Lists<Pair> pairs;
    Lists<u32> parents;
    Lists<Link> terms;
    Lists<Link> unary;
    const u32* first_rows;
    // Of this layer's spans.
    const Origin* origins;
    int* chart;
    // The layer's scores before its unary rules, less IMPOSSIBLE, so that zeroed memory has none.
    int* bottom;
    u32 tiles, wide, symbols, width, spans, blocks;
};

MESH_DEVICE int most(int one, int other) { return one > other ? one : other; }

MESH_DEVICE int child_score(const Pass& pass, Origin origin, u32 offset, u32 width, u32 symbol) {
    const u32 span = origin.position + offset - origin.sentence * (width - 1);
    const u32 row = pass.first_rows[width - 1] + span / WARP_SIZE * (width == 1 ? pass.symbols : pass.wide);
    return pass.chart[(row + symbol) * WARP_SIZE + span % WARP_SIZE];
}

MESH_DEVICE u32 first_split(const Pass& pass, Pair pair) {
    return pair.right < pass.wide ? 1 : pass.width - 1;
}
MESH_DEVICE u32 end_split(const Pass& pass, Pair pair) { return pair.left < pass.wide ? pass.width : 2; }

MESH_DEVICE int best_split(const Pass& pass, Origin origin, Pair pair) {
    int best = IMPOSSIBLE;
    for (u32 split = first_split(pass, pair); split < end_split(pass, pair); ++split) {
        best = most(best, child_score(pass, origin, 0, split, pair.left) +
                              child_score(pass, origin, split, pass.width - split, pair.right));
    }
    return best;
}

// A block of threads takes one tile of rules over one block of spans.
MESH_KERNEL void cky_binary(Arguments<Pass> pass) {
    MESH_SHARED int best[TILE_PAIRS][WARP_SIZE];
    const u32 lane = lane_index();
    const u32 warp = thread_index() / WARP_SIZE;
    const u32 warps = block_size() / WARP_SIZE;
    for (u64 item = block_index(); item < u64{pass.blocks} * pass.tiles; item += block_count()) {
        const u32 block = item / pass.tiles;
        const u32 tile = item % pass.tiles;
        const Pair* pairs = pass.pairs.items + pass.pairs.starts[tile];
        if (first_split(pass, pairs[0]) >= end_split(pass, pairs[0])) {
            continue;
        }
        const u32 span = block * WARP_SIZE + lane;
        const Origin origin = pass.origins[span < pass.spans ? span : pass.spans - 1];
        for (u32 pair = warp; pair < pass.pairs.starts[tile + 1] - pass.pairs.starts[tile]; pair += warps) {
            best[pair][lane] = best_split(pass, origin, pairs[pair]);
        }
        sync_block();
        for (u32 entry = pass.parents.starts[tile] + warp; entry < pass.parents.starts[tile + 1];
             entry += warps) {
            int score = IMPOSSIBLE;
            const u32 end = pass.terms.starts[entry + 1];
            for (u32 index = pass.terms.starts[entry]; index < end; ++index) {
                const Link term = pass.terms.items[index];
                score = most(score, best[term.index][lane] + term.score);
            }
            if (score > IMPOSSIBLE) {
                const u32 row = block * pass.wide + pass.parents.items[entry];
                atomic_max(&pass.bottom[row * WARP_SIZE + lane], score - IMPOSSIBLE);
            }
        }
        sync_block();
    }
}

// A warp takes one parent over one block of spans.
MESH_KERNEL void cky_unary(Arguments<Pass> pass) {
    for (u32 row = grid_warp(); row < pass.blocks * pass.wide; row += grid_warps()) {
        const u32 parent = row % pass.wide;
        const u32 column = (row - parent) * WARP_SIZE + lane_index();
        int score = pass.bottom[column + parent * WARP_SIZE];
        for (u32 index = pass.unary.starts[parent]; index < pass.unary.starts[parent + 1]; ++index) {
            const Link rule = pass.unary.items[index];
            if (rule.index >= pass.wide) {
                break;
            }
            score = most(score, pass.bottom[column + rule.index * WARP_SIZE] + rule.score);
        }
        pass.chart[(pass.first_rows[pass.width - 1] + row) * WARP_SIZE + lane_index()] = score + IMPOSSIBLE;
    }
}
