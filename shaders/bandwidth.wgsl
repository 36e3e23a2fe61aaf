// Reads a buffer as fast as the device can, to judge other kernels against.

@group(0) @binding({{ slot.input }}) var<storage, read> input: array<vec4u>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<u32>;

const ITEMS = {{ ITEMS }}u;
const WORKGROUP = 256u;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    var mixed = vec4u();
    {% filter unroll("item", ITEMS) %}
        mixed ^= input[(workgroup.x * ITEMS + item) * WORKGROUP + own];
    {% endfilter %}
    // Hardly ever true, but the compiler cannot know, and so keeps the loads.
    if all(mixed == vec4u(1u, 2u, 3u, 4u)) {
        output[0] = own;
    }
}
