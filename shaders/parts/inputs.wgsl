// Reads a product's input. A norm's weight, which opens `vectors`, multiplies it as it is loaded.

@group(0) @binding({{ slot.input }}) var<storage, read> input: array<vec4f>;

// Four of a row's inputs, with zeros beyond its end. Adds their squares to `squares`.
fn load_input(row: u32, quad: u32, squares: ptr<function, f32>) -> vec4f {
    let quads = stride_of(p.columns) / 4u;
    {% if RAGGED %}
    let is_inside = 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(p.columns);
    let values = select(vec4f(), input[row * quads + min(quad, quads - 1u)], is_inside);
    {% else %}
    let values = input[row * quads + quad];
    {% endif %}
    {% if NORM %}
    *squares = dot_add(values, values, *squares);
    return values * vectors[quad];
    {% else %}
    return values;
    {% endif %}
}

// The rest of the norm, which is the same for a whole row.
fn norm_factor(squares: f32) -> f32 {
    {% if NORM %}
    return inverseSqrt(squares / f32(p.columns) + p.epsilon);
    {% else %}
    return 1.0;
    {% endif %}
}
