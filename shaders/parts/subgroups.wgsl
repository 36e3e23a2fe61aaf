{# Comes first in a kernel. Browsers require this line, and naga refuses it. #}
{% if BROWSER and SHUFFLED > 1 %}
enable subgroups;
{% endif %}
// Sums over runs of `SHUFFLED` invocations, which is at most the adapter's narrowest subgroup.

const SHUFFLED = {{ SHUFFLED }}u;

struct Place {
    {% if SHUFFLED > 1 %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) member: u32,
    {% else %}
    @builtin(local_invocation_index) index: u32,
    {% endif %}
}

fn invocation(place: Place) -> u32 {
    {% if SHUFFLED > 1 %}
    // No API promises that subgroups follow `local_invocation_index`.
    return place.subgroup * place.size + place.member;
    {% else %}
    return place.index;
    {% endif %}
}

fn sum_of_run(value: f32) -> f32 {
    var sum = value;
    {% for distance in [1, 2, 4, 8, 16, 32] if distance < SHUFFLED %}
    sum += subgroupShuffleXor(sum, {{ distance }}u);
    {% endfor %}
    return sum;
}
