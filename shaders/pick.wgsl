// Guesses the sampler's choice among the last batch's ranked tokens, and puts it into this batch. A workgroup takes one
// pick, as src/backend/wgpu/picks.rs lays them out, and an invocation takes one token.

struct Parameters {
    count: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.picks }}) var<storage, read> picks: array<u32>;
@group(0) @binding({{ slot.ranked }}) var<storage, read> ranked: array<f32>;
@group(0) @binding({{ slot.batch }}) var<storage, read_write> batch: array<u32>;

const WORKGROUP = {{ WORKGROUP }}u;
const BANNED = -1e30;

struct Pick {
    token_word: u32,
    output: u32,
    top_k: u32,
    min_keep: u32,
    top_p: f32,
    log_min_p: f32,
    temperature: f32,
    repeat_penalty: f32,
    seed: vec2u,
    penalties_at: u32,
    penalties: u32,
    allowed_at: u32,
    allowed_words: u32,
}

var<workgroup> logits: array<f32, WORKGROUP>;
var<workgroup> scores: array<f32, WORKGROUP>;

fn real(at: u32) -> f32 {
    return bitcast<f32>(picks[at]);
}

fn pick_at(at: u32) -> Pick {
    return Pick(
        picks[at], picks[at + 1u], picks[at + 2u], picks[at + 3u],
        real(at + 4u), real(at + 5u), real(at + 6u), real(at + 7u),
        vec2u(picks[at + 8u], picks[at + 9u]),
        picks[at + 10u], picks[at + 11u], picks[at + 12u], picks[at + 13u],
    );
}

// Integers of 64 bits, with the low word first.
fn wide_sum(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn wide_product(a: vec2u, b: vec2u) -> vec2u {
    let left = vec2u(a.x & 0xffffu, a.x >> 16u);
    let right = vec2u(b.x & 0xffffu, b.x >> 16u);
    let middle = left.y * right.x + ((left.x * right.x) >> 16u);
    let carried = (middle >> 16u) + (((middle & 0xffffu) + left.x * right.y) >> 16u);
    return vec2u(a.x * b.x, left.y * right.y + carried + a.x * b.y + a.y * b.x);
}

fn xor_shifted(bits: vec2u, shift: u32) -> vec2u {
    return bits ^ vec2u((bits.x >> shift) | (bits.y << (32u - shift)), bits.y >> shift);
}

// Gumbel noise from src/random.rs's generator.
fn noise(seed: vec2u, token: u32) -> f32 {
    var bits = wide_sum(seed, wide_product(vec2u(token + 1u, 0u), vec2u(0x7f4a7c15u, 0x9e3779b9u)));
    bits = wide_product(xor_shifted(bits, 30u), vec2u(0x1ce4e5b9u, 0xbf58476du));
    bits = wide_product(xor_shifted(bits, 27u), vec2u(0x133111ebu, 0x94d049bbu));
    let share = (f32(xor_shifted(bits, 31u).y >> 9u) + 0.5) / 8388608.0;
    // A GPU's logarithm is coarse near 1, where it is at least this far from 0.
    return -log(max(-log(share), 1.0 - share));
}

fn penalized(pick: Pick, token: u32, raw: f32) -> f32 {
    if pick.allowed_words > 0u {
        let word = picks[pick.allowed_at + min(token / 32u, pick.allowed_words - 1u)];
        if token / 32u >= pick.allowed_words || ((word >> (token % 32u)) & 1u) == 0u {
            return BANNED;
        }
    }
    var logit = raw;
    for (var index = 0u; index < pick.penalties; index++) {
        let at = pick.penalties_at + 4u * index;
        if picks[at] == token {
            logit += real(at + 1u);
            if picks[at + 2u] != 0u && logit > BANNED {
                logit = select(logit * pick.repeat_penalty, logit / pick.repeat_penalty, logit > 0.0);
            }
            logit -= real(at + 3u);
        }
    }
    return max(logit, BANNED);
}

fn comes_before(one: u32, other: u32) -> bool {
    return logits[one] > logits[other] || (logits[one] == logits[other] && one < other);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let pick = pick_at(14u * workgroup.x);
    let row = pick.output * ((2u * p.count + 4u) & ~3u);
    let token = u32(ranked[row + 1u + p.count + min(own, p.count - 1u)]);
    logits[own] = BANNED;
    if own < p.count {
        logits[own] = penalized(pick, token, ranked[row + 1u + own]);
    }
    workgroupBarrier();

    var rank = 0u;
    var best = BANNED;
    for (var other = 0u; other < p.count; other++) {
        rank += u32(comes_before(other, own));
        best = max(best, logits[other]);
    }
    scores[own] = select(0.0, exp(max(logits[own] - best, -80.0)), rank < pick.top_k && logits[own] > BANNED);
    workgroupBarrier();

    var total = 0.0;
    var before = 0.0;
    var ranked_share = 0.0;
    for (var other = 0u; other < p.count; other++) {
        total += scores[other];
        before += select(0.0, scores[other], comes_before(other, own));
        ranked_share += exp(max(ranked[row + 1u + other] - ranked[row], -80.0));
    }
    // Top-p also counts the tokens that are not ranked, unless top-k or a mask has cut them.
    if pick.top_k > p.count && pick.allowed_words == 0u {
        total += max(1.0 - ranked_share, 0.0) * exp(clamp(ranked[row] - best, -80.0, 80.0));
    }
    let survives = (before < pick.top_p * total || pick.top_p >= 1.0) && logits[own] >= best + pick.log_min_p;
    let is_kept = rank < pick.top_k && logits[own] > BANNED && (survives || rank < max(pick.min_keep, 1u));
    workgroupBarrier();
    scores[own] = select(BANNED, logits[own] - best + pick.temperature * noise(pick.seed, token), is_kept);
    workgroupBarrier();

    if own == 0u {
        var chosen = 0u;
        for (var other = 1u; other < p.count; other++) {
            chosen = select(chosen, other, scores[other] > scores[chosen]);
        }
        batch[pick.token_word] = u32(ranked[row + 1u + p.count + chosen]);
    }
}
