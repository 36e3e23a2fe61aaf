// Reads a buffer as fast as the device can, to judge other kernels against.

const WORKGROUP = 256u;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    var mixed = vec4u();
    for (var item = 0u; item < ITEMS; item++) { // unroll
        mixed ^= input[(workgroup.x * ITEMS + item) * WORKGROUP + own];
    }
    // Hardly ever true, but the compiler cannot know, and so keeps the loads.
    if all(mixed == vec4u(1u, 2u, 3u, 4u)) {
        output[0] = own;
    }
}
