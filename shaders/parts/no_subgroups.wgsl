// Stands in for subgroups.wgsl where runs are of one invocation.

struct Place {
    @builtin(local_invocation_index) index: u32,
}

fn invocation(place: Place) -> u32 {
    return place.index;
}

fn sum_of_run(value: f32) -> f32 {
    return value;
}
