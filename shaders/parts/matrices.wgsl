{# Comes first in a kernel. #}
enable f16;
{% if EMULATED %}
{% include "parts/emulated_matrices.wgsl" %}
{% else %}
enable wgpu_cooperative_matrix;
// Cooperative matrices of `SIDE` by `SIDE`: f16 factors from the kernel's workgroup array `halves`, and f32 sums that
// pass through its array `floats`. A product is `left` times the transpose of `right`, so both run along its depth.
//
// Each operation is a function also because naga takes any branch around one for a divergent branch.

alias Left = coop_mat{{ SIDE }}x{{ SIDE }}<f16, A>;
alias Right = coop_mat{{ SIDE }}x{{ SIDE }}<f16, B>;
alias Sums = coop_mat{{ SIDE }}x{{ SIDE }}<f32, C>;

fn load_left(at: u32, stride: u32) -> Left {
    return coopLoadT<Left>(&halves[at], stride);
}

fn load_right(at: u32, stride: u32) -> Right {
    return coopLoad<Right>(&halves[at], stride);
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    return coopMultiplyAdd(left, right, sums);
}

fn load_sums(at: u32, stride: u32) -> Sums {
    return coopLoadT<Sums>(&floats[at], stride);
}

fn store_sums(sums: Sums, at: u32, stride: u32) {
    coopStoreT(sums, &floats[at], stride);
}
{% endif %}

const SIDE = {{ SIDE }}u;

struct Place {
    @builtin(local_invocation_index) own: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

var<private> place: Place;

// `at` is a multiple of 4, so that compilers make one store of this.
fn store_four(at: u32, values: vec4h) {
    {% filter unroll("lane", 4) %}
        halves[at + lane] = values[lane];
    {% endfilter %}
}

fn store_eight(at: u32, words: vec4u) {
    store_four(at, bitcast<vec4h>(words.xy));
    store_four(at + 4u, bitcast<vec4h>(words.zw));
}
