// Flash attention over paged keys and values, in f32. Four queries are the lanes of a vec4, and make a quad.
//
// For each page, the invocations take three roles in turn:
// 1. a key, a quad and a part of the columns, for a part of the scores;
// 2. a key and a query, for the online softmax;
// 3. a slice of four columns, a quad and a team, which has some of the keys, for the sum of values.
// The loads for the first and the last are issued together. The teams' sums meet at the end.
{% include "parts/queries.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% set PARTS = WORKGROUP // (32 * QUADS) %}
{% set OWN_CHUNKS = rounds(rounds(HEAD_SIZE, 8), PARTS) %}
{% set OWN_SCORES = rounds(4, PARTS) %}
{% set OWN_KEYS = 32 * SLICES * QUADS // WORKGROUP %}
{# So many loads are in flight at a time. More would cost registers, and so waves; in software, only time to compile. #}
{% set KEY_BATCH = [OWN_CHUNKS, 1 if SOFTWARE else 4] | min %}
{% set VALUE_BATCH = [OWN_KEYS, 1 if SOFTWARE else 8] | min %}

@group(0) @binding({{ slot.keys }}) var<storage, read> keys: array<vec4u>;
@group(0) @binding({{ slot.values }}) var<storage, read> values: array<vec2u>;
{% if SPARSE %}
// For each row, the blocks that it attends to, in order.
@group(0) @binding({{ slot.chosen }}) var<storage, read> chosen: array<f32>;
{% endif %}

const WORKGROUP = {{ WORKGROUP }}u;
const QUADS = {{ QUADS }}u;
const QUERIES = 4u * QUADS;
const COLUMNS = 8u * CHUNKS;
const SCORES = PAGE * QUERIES;
const PARTS = {{ PARTS }}u;
const SLICES = {{ SLICES }}u;
const OWN_KEYS = {{ OWN_KEYS }}u;
const TEAMS = PAGE / OWN_KEYS;
const KEY_BATCH = {{ KEY_BATCH }}u;
const VALUE_BATCH = {{ VALUE_BATCH }}u;

// The queries by quad and column; at the end, two columns of every invocation's sums.
var<workgroup> staged: array<vec4f, max(QUADS * COLUMNS, 2u * WORKGROUP)>;
// By part, key and query. The first part then takes the scores, and after the last page the sums of weights.
var<workgroup> scores: array<f32, PARTS * SCORES>;
// By key and query, then for each query how much its earlier sums fade.
var<workgroup> shares: array<f32, SCORES + QUERIES>;
var<workgroup> softmaxes: array<vec2f, QUERIES>;

// A chunk as it is stored, with its scale if it is of bytes.
struct StoredKey {
    words: vec4u,
    scale: u32,
}

fn load_key(slot: u32, chunk: u32) -> StoredKey {
    let at = scale_word(slot, chunk, GROUPS);
    return StoredKey(keys[key_unit(slot, chunk)], {{ "keys[at / 4u][at % 4u]" if KEY_BYTES else "0u" }});
}

fn unpack_key(stored: StoredKey, chunk: u32) -> array<vec4f, 2> {
    {% if KEY_BYTES %}
    let words = select(stored.words.xy, stored.words.zw, chunk % 2u == 1u);
    return array(unpack_bytes(words.x, stored.scale), unpack_bytes(words.y, stored.scale));
    {% else %}
    return array(unpack_halves(stored.words.xy), unpack_halves(stored.words.zw));
    {% endif %}
}

// Four halves, or four bytes and their scale. With `VALUES_IN_KEYS`, both bindings are of the keys.
fn load_value(slot: u32, own_slice: u32) -> vec2u {
    {% if VALUES_IN_KEYS %}
    let slice = min(own_slice + (HEAD_SIZE - VALUE_SIZE) / 4u, 2u * CHUNKS - 1u);
    let unit = key_unit(slot, slice / 2u);
    {% else %}
    let slice = own_slice;
    let unit = value_unit(slot, slice / 2u);
    {% endif %}
    {% if VALUE_BYTES %}
    let at = scale_word(slot, slice / 2u, {{ "GROUPS" if VALUES_IN_KEYS else "VALUE_GROUPS" }});
    return vec2u(values[2u * unit + slice / 2u % 2u][slice % 2u], values[at / 2u][at % 2u]);
    {% else %}
    return values[2u * unit + slice % 2u];
    {% endif %}
}

fn unpack_halves(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn unpack_bytes(word: u32, scale: u32) -> vec4f {
    return 127.0 * bitcast<f32>(scale) * unpack4x8snorm(word);
}

fn load_values(share: Share, block: u32, first: u32, slice: u32) -> array<vec2u, VALUE_BATCH> {
    let page = page_of(share.table, min(block, share.end - 1u));
    return array({% for key in range(VALUE_BATCH) %}load_value(slot_of(share, page, block + first + {{ key }}u), slice), {% endfor %});
}

fn four_shares(at: u32) -> vec4f {
    return vec4f(shares[4u * at], shares[4u * at + 1u], shares[4u * at + 2u], shares[4u * at + 3u]);
}

fn stage_queries(share: Share, own: u32) {
    for (var index = own; index < QUADS * COLUMNS; index += WORKGROUP) {
        let first = index / COLUMNS * 4u;
        staged[index] = vec4f({% for lane in range(4) %}query_value(query_in(share, first + {{ lane }}u), index % COLUMNS), {% endfor %});
    }
}

// The sum over the keys of a query's entries in the first part of `scores`.
fn sum_over_keys(slot: u32, count: u32) -> f32 {
    var sum = 0.0;
    for (var key = 0u; key < count; key++) {
        sum += scores[key * QUERIES + slot];
    }
    return sum;
}

fn score_part(slot: u32, own: u32) {
    let quad = own / PAGE % QUADS;
    let part = own / PAGE / QUADS;
    var score = vec4f();
    for (var first = 0u; first < CHUNKS; first += KEY_BATCH * PARTS) {
        var stored: array<StoredKey, KEY_BATCH>;
        {% filter unroll("index", KEY_BATCH) %}
            stored[index] = load_key(slot, min(first + index * PARTS + part, CHUNKS - 1u));
        {% endfilter %}
        {% filter unroll("index", KEY_BATCH) %}
            let chunk = first + index * PARTS + part;
            if CHUNKS % (KEY_BATCH * PARTS) == 0u || chunk < CHUNKS {
                let fours = unpack_key(stored[index], chunk);
                {% filter unroll("column", 8) %}
                    score += staged[quad * COLUMNS + 8u * chunk + column] * fours[column / 4u][column % 4u];
                {% endfilter %}
            }
        {% endfilter %}
    }
    {% filter unroll("lane", 4) %}
        scores[part * SCORES + own % PAGE * QUERIES + 4u * quad + lane] = score[lane];
    {% endfilter %}
}

// A bit for each position of the page from `block` on, set unless sparse attention leaves it out.
fn kept_bits(query: Query, block: u32) -> u32 {
    {% if SPARSE %}
    const SIZE = {{ BLOCK_SIZE }}u;
    const COUNT = {{ CHOSEN_BLOCKS }}u;
    let start = query.row * stride_of(COUNT);
    var ends = vec2u(0u, COUNT);
    while ends.x < ends.y {
        let middle = (ends.x + ends.y) / 2u;
        ends = select(vec2u(ends.x, middle), vec2u(middle + 1u, ends.y), u32(chosen[start + middle]) < block / SIZE);
    }
    var bits = bits_from((row_word(query.row, 1u) + 1u) / SIZE * SIZE, block);
    for (var rank = ends.x; rank < COUNT && u32(chosen[start + rank]) <= (block + PAGE - 1u) / SIZE; rank++) {
        let first = u32(chosen[start + rank]) * SIZE;
        bits |= bits_from(first, block) & ~bits_from(first + SIZE, block);
    }
    return bits;
    {% else %}
    return 0xffffffffu;
    {% endif %}
}

fn bits_from(position: u32, block: u32) -> u32 {
    return select(0u, 0xffffffffu << (max(position, block) - block), position < block + PAGE);
}

fn attends(query: Query, block: u32, key: u32, kept: u32) -> bool {
    return sees(query, block + key){{ " && ((kept >> key) & 1u) != 0u" if SPARSE else "" }};
}

// Turns the parts of the scores into shares, and gives the new largest score and sum of this invocation's weights.
fn update_softmax(query: Query, block: u32, factor: f32, softmax: vec2f, own: u32) -> vec2f {
    let kept = kept_bits(query, block);
    workgroupBarrier();
    if own < SCORES {
        {% filter unroll("round", OWN_SCORES) %}
            let index = round * WORKGROUP + own;
            var score = 0.0;
            {% filter unroll("part", PARTS) %}
                score += scores[part * SCORES + index];
            {% endfilter %}
            score *= factor;
            {% if CAPPED %}
            score = p.soft_cap * precise_tanh(score / p.soft_cap);
            {% endif %}
            scores[index] = select(LOWEST, score, attends(query, block, index / QUERIES, kept));
        {% endfilter %}
    }
    workgroupBarrier();
    var updated = softmax;
    if own < SCORES {
        for (var key = 0u; key < PAGE; key++) {
            updated.x = max(updated.x, scores[key * QUERIES + own % QUERIES]);
        }
        let fading = exp(softmax.x - updated.x);
        updated.y *= fading;
        {% filter unroll("round", OWN_SCORES) %}
            let index = round * WORKGROUP + own;
            let weight = select(0.0, exp(scores[index] - updated.x), attends(query, block, index / QUERIES, kept));
            shares[index] = weight;
            updated.y += weight;
        {% endfilter %}
        if own < QUERIES {
            shares[SCORES + own] = fading;
        }
    }
    workgroupBarrier();
    return updated;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let share = locate(workgroup);
    if is_idle(share) {
        return;
    }
    const SCORERS = min(WORKGROUP, SCORES) / QUERIES;
    let query = query_in(share, own % QUERIES);
    stage_queries(share, own);
    var factor = p.scale;
    if p.query.norm != NO_NORM {
        if own < SCORES {
            scores[own] = head_squares(p.query, query.row, p.first_query_head + query.head, own / QUERIES, SCORERS);
        }
        workgroupBarrier();
        factor *= head_factor(p.query, sum_over_keys(own % QUERIES, SCORERS));
    }

    let slice = min(own % SLICES, 2u * VALUE_CHUNKS - 1u);
    let quad = own / SLICES % QUADS;
    let team_start = own / SLICES / QUADS * OWN_KEYS;
    var softmax = earlier_softmax(share, query);
    softmax.y = select(0.0, softmax.y, own < QUERIES);
    var sums: array<vec4f, 4>;
    if p.repeat > 0u {
        {# One load in a loop, as this is rare and sixteen are slow to compile. #}
        for (var index = 0u; index < select(0u, 16u, team_start == 0u); index++) {
            let earlier = earlier_sum(query_in(share, 4u * quad + index % 4u), 4u * slice + index / 4u);
            {% filter unroll("column", 4) %}
                sums[column] = select(sums[column], vec4f(earlier), 4u * column + vec4u(0u, 1u, 2u, 3u) == vec4u(index));
            {% endfilter %}
        }
        // Everyone has read those before anyone replaces them.
        storageBarrier();
    }
    workgroupBarrier();

    // Values are loaded a round ahead. Compilers would otherwise move their loads down to their use.
    var stored = load_values(share, first_page(share), team_start, slice);
    for (var block = first_page(share); block < share.end; block += PAGE) {
        score_part(slot_of(share, page_of(share.table, block), block + own % PAGE), own);
        softmax = update_softmax(query, block, factor, softmax, own);
        {% filter unroll("column", 4) %}
            sums[column] *= four_shares(PAGE * QUADS + quad);
        {% endfilter %}
        for (var first = 0u; first < OWN_KEYS; first += VALUE_BATCH) {
            {% filter unroll("key", VALUE_BATCH) %}
                let four = {{ "unpack_bytes(stored[key].x, stored[key].y)" if VALUE_BYTES else "unpack_halves(stored[key])" }};
                let weights = four_shares((team_start + first + key) * QUADS + quad);
                {% filter unroll("column", 4) %}
                    sums[column] += weights * four[column];
                {% endfilter %}
            {% endfilter %}
            let next = first + VALUE_BATCH;
            stored = load_values(share, block + next / OWN_KEYS * PAGE, team_start + next % OWN_KEYS, slice);
        }
    }

    if own < SCORES {
        scores[own] = softmax.y;
    }
    workgroupBarrier();
    if own < QUERIES {
        softmaxes[own] = vec2f(softmax.x, sum_over_keys(own, SCORERS));
    }
    for (var pair = 0u; pair < 2u; pair++) {
        staged[2u * own] = select(sums[0], sums[2], pair == 1u);
        staged[2u * own + 1u] = select(sums[1], sums[3], pair == 1u);
        workgroupBarrier();
        store_pair(share, pair, own);
        workgroupBarrier();
    }
}

// Adds up the teams' sums for two columns of every slice.
fn store_pair(share: Share, pair: u32, own: u32) {
    const CELLS = 2u * SLICES;
    for (var index = own; index < QUERIES * CELLS; index += WORKGROUP) {
        let slot = index / CELLS;
        let cell = index % CELLS;
        var sum = 0.0;
        for (var team = 0u; team < TEAMS; team++) {
            sum += staged[(team * QUADS + slot / 4u) * CELLS + cell][slot % 4u];
        }
        store_column(share, query_in(share, slot), cell / 2u * 4u + 2u * pair + cell % 2u, sum, softmaxes[slot]);
    }
}
