// Sums over runs of `SHUFFLED` invocations, which is at most the adapter's smallest subgroup.

struct Place {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

// No API promises that subgroups follow `local_invocation_index`.
fn invocation(place: Place) -> u32 {
    return place.subgroup * place.size + place.member;
}

fn sum_of_run(value: f32) -> f32 {
    var sum = value;
    for (var level = 0u; level < SHUFFLE_LEVELS; level++) { // unroll
        sum += subgroupShuffleXor(sum, 1u << level);
    }
    return sum;
}
