// Flash attention over paged keys and values.
//
// A workgroup takes `4 * QUADS` queries that share a KV head, held as the lanes of vec4s, and one split of
// their context. For each block of keys, every invocation first scores one key. Then teams of `TEAM`
// invocations each take their own keys of the block, a chunk of the values each, with an online softmax of
// their own. The teams merge at the end, together with the pass before, where a context needs several.

const WORKGROUP = 64u;
const TEAMS = WORKGROUP / TEAM;
const COLUMNS = 8u * CHUNKS;

// The queries by quad and column; at the end, every invocation's sums.
var<workgroup> staged: array<vec4f, max(QUADS * COLUMNS, 8u * WORKGROUP)>;
var<workgroup> scores: array<vec4f, QUADS * WORKGROUP>;
var<workgroup> shares: array<vec4f, QUADS * WORKGROUP>;
var<workgroup> slots: array<u32, WORKGROUP>;
// For each query, the scale of its scores.
var<workgroup> factors: array<f32, 4u * QUADS>;

fn operand_value(operand: u32, index: u32) -> f32 {
    return input[index];
}

fn first_visible(position: u32) -> u32 {
    return position + 1u - min(position + 1u, p.window);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    // A span's queries are numbered by token, then head.
    let span = span_number(workgroup.y);
    let first_query = workgroup.x * 4u * QUADS;
    let last_query = span.rows * HEADS_A_KEY - 1u;
    if first_query > last_query {
        return;
    }
    let divided = division(p.group);
    let cache_head = workgroup.z % p.cache_heads;
    let split = workgroup.z / p.cache_heads;
    let table = page_table(span, p.group);
    let first_key = first_visible(span.start + first_query / HEADS_A_KEY);
    let origin = first_key - select(0u, first_key % divided.keys_a_split, divided.aligned);
    let start = origin + (p.repeat * divided.splits + split) * divided.keys_a_split;
    let last_position = span.start + min(first_query + 4u * QUADS - 1u, last_query) / HEADS_A_KEY;
    let end = min(start + divided.keys_a_split, last_position + 1u);

    if WRITES { // static
        // The batch's own keys and values that this workgroup will read. No fence reaches another workgroup,
        // so each that needs a position stores it, and all store the same bits.
        let first_new = max(start, span.start);
        for (var index = own; index < (max(end, first_new) - first_new) * CHUNKS; index += WORKGROUP) {
            let row = span.first_row + first_new - span.start + index / CHUNKS;
            store_chunk(vec2u(cache_head * CHUNKS + index % CHUNKS, row));
        }
        storageBarrier();
    }
    for (var index = own; index < QUADS * COLUMNS; index += WORKGROUP) {
        var four = vec4f();
        if index % COLUMNS < HEAD_SIZE {
            for (var lane = 0u; lane < 4u; lane++) {
                let query = min(first_query + index / COLUMNS * 4u + lane, last_query);
                let head = p.first_query_head + cache_head * HEADS_A_KEY + query % HEADS_A_KEY;
                four[lane] = head_value(p.query, span.first_row + query / HEADS_A_KEY, head, index % COLUMNS);
            }
        }
        staged[index] = four;
    }
    if own < 4u * QUADS {
        let query = min(first_query + own, last_query);
        let head = p.first_query_head + cache_head * HEADS_A_KEY + query % HEADS_A_KEY;
        factors[own] = p.scale * head_factor(p.query, span.first_row + query / HEADS_A_KEY, head);
    }
    workgroupBarrier();

    let chunk = min(own % TEAM, CHUNKS - 1u);
    let team_start = own / TEAM * TEAM;
    var largest: array<vec4f, QUADS>;
    var totals: array<vec4f, QUADS>;
    var sums: array<vec4f, 8u * QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) { // unroll
        largest[quad] = vec4f(LOWEST);
    }
    for (var block = max(start, first_key - (first_key - origin) % WORKGROUP); block < end; block += WORKGROUP) {
        // Outside the keys that any query sees, the nearest is read again: a page may hold anything there.
        let position = clamp(block + own, first_key, end - 1u);
        let slot = cache_slot(page_of(table, position), cache_head, position);
        var score: array<vec4f, QUADS>;
        // Chromium on SwiftShader zeroes an array only in a loop's first round.
        for (var quad = 0u; quad < QUADS; quad++) { // unroll
            score[quad] = vec4f();
        }
        for (var part = 0u; part < CHUNKS; part++) {
            let pairs = read_key(slot, part);
            for (var quad = 0u; quad < QUADS; quad++) { // unroll
                for (var column = 0u; column < 8u; column++) { // unroll
                    score[quad] += staged[quad * COLUMNS + 8u * part + column] * pairs[column / 2u][column % 2u];
                }
            }
        }
        var seen: array<vec4<bool>, QUADS>;
        for (var quad = 0u; quad < QUADS; quad++) { // unroll
            score[quad] *= vec4f(factors[4u * quad], factors[4u * quad + 1u], factors[4u * quad + 2u], factors[4u * quad + 3u]);
            let at = span.start + (first_query + 4u * quad + vec4u(0u, 1u, 2u, 3u)) / HEADS_A_KEY;
            // A key after its query wraps around to a distance beyond any window.
            seen[quad] = (at - position < vec4u(p.window)) & vec4(block + own == position);
            scores[quad * WORKGROUP + own] = select(vec4f(LOWEST), score[quad], seen[quad]);
        }
        workgroupBarrier();

        for (var quad = 0u; quad < QUADS; quad++) { // unroll
            let before = largest[quad];
            for (var key = team_start; key < team_start + TEAM; key++) {
                largest[quad] = max(largest[quad], scores[quad * WORKGROUP + key]);
            }
            shares[quad * WORKGROUP + own] = select(vec4f(), exp(score[quad] - largest[quad]), seen[quad]);
            let fading = exp(before - largest[quad]);
            totals[quad] *= fading;
            for (var column = 0u; column < 8u; column++) { // unroll
                sums[8u * quad + column] *= fading;
            }
        }
        slots[own] = slot;
        workgroupBarrier();

        for (var key = team_start; key < min(team_start + TEAM, end - block); key++) {
            let pairs = read_value(slots[key], chunk);
            for (var quad = 0u; quad < QUADS; quad++) { // unroll
                let share = shares[quad * WORKGROUP + key];
                totals[quad] += share;
                for (var column = 0u; column < 8u; column++) { // unroll
                    sums[8u * quad + column] += share * pairs[column / 2u][column % 2u];
                }
            }
        }
    }

    // `QUADS` is 1 or 2.
    for (var quad = 0u; quad < QUADS; quad++) {
        workgroupBarrier();
        scores[own] = select(largest[0], largest[QUADS - 1u], quad > 0u);
        shares[own] = select(totals[0], totals[QUADS - 1u], quad > 0u);
        for (var column = 0u; column < 8u; column++) { // unroll
            staged[8u * own + column] = select(sums[column], sums[8u * QUADS - 8u + column], quad > 0u);
        }
        workgroupBarrier();
        conclude(span, first_query + 4u * quad, cache_head, split, own);
    }
}

// Merges the teams' results for four queries, and stores them as partials or, when complete, as the output.
fn conclude(span: Span, first_query: u32, cache_head: u32, split: u32, own: u32) {
    let queries = first_query + vec4u(0u, 1u, 2u, 3u);
    let present = queries < vec4u(span.rows * HEADS_A_KEY);
    let rows = span.first_row + queries / HEADS_A_KEY;
    let heads = cache_head * HEADS_A_KEY + queries % HEADS_A_KEY;
    // A sink is a first key, with weight but no value.
    let has_sinks = SINKS && split == 0u;
    var sinks = vec4f(LOWEST);
    var at: vec4u;
    for (var lane = 0u; lane < 4u; lane++) { // unroll
        at[lane] = partial_index(split, rows[lane], heads[lane]);
        if has_sinks {
            sinks[lane] = vectors[p.first_query_head + heads[lane]];
        }
    }
    let before = earlier(at, present, sinks);
    var largest = before;
    for (var team = 0u; team < TEAMS; team++) {
        largest = max(largest, scores[team * TEAM]);
    }
    let fading = exp(before - largest);
    let earlier_total = earlier(at + 1u, present, vec4f(f32(has_sinks))) * fading;
    // Everyone has read those before one invocation replaces them.
    storageBarrier();

    let divided = division(p.group);
    let complete = divided.splits == 1u && p.repeat + 1u == divided.passes;
    for (var column = own; column < HEAD_SIZE; column += WORKGROUP) {
        var total = earlier_total;
        var sum = earlier(at + 2u + column, present, vec4f()) * fading;
        for (var team = 0u; team < TEAMS; team++) {
            let factor = exp(scores[team * TEAM] - largest);
            total += shares[team * TEAM] * factor;
            sum += staged[8u * team * TEAM + column] * factor;
        }
        for (var lane = 0u; lane < 4u; lane++) { // unroll
            if present[lane] && complete {
                output[output_index(rows[lane], heads[lane]) + column] = sum[lane] / total[lane];
            } else if present[lane] {
                partials[at[lane] + 2u + column] = sum[lane];
                if column == 0u {
                    partials[at[lane]] = largest[lane];
                    partials[at[lane] + 1u] = total[lane];
                }
            }
        }
    }
}

// What the pass before left for four queries.
fn earlier(at: vec4u, present: vec4<bool>, otherwise: vec4f) -> vec4f {
    var four = otherwise;
    if p.repeat > 0u {
        for (var lane = 0u; lane < 4u; lane++) { // unroll
            if present[lane] {
                four[lane] = partials[at[lane]];
            }
        }
    }
    return four;
}
