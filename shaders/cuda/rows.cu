// The ops that work on each row (x) by itself, where no fusion has taken them over.
#include "heads.cuh"
#include "step.cuh"

// A thread for each value.
struct Target {
    float* output;
    Count width;

    template <typename Value>
    DEVICE void fill(Value value) const {
        const int column = block_y() * THREADS + thread();
        if (column < width) row_of(output, block_x(), width)[column] = value(column);
    }
};

struct Operand {
    const float* values;
    Count width;

    DEVICE const float* row(int index) const { return row_of(values, index, width); }
    // One of width 1 serves its whole row.
    DEVICE float at(int column) const { return row(block_x())[width == 1 ? 0 : column]; }
};

struct Copy {
    Target target;
    Operand input;
    Count start;
    // The input's row for each of the output's, if they differ.
    const Output* chosen;
};

KERNEL(copy, Copy, 1) {
    p.target.fill([&](int column) { return p.input.row(p.chosen ? p.chosen[block_x()].row : block_x())[p.start + column]; });
}

struct Pool {
    Target target;
    Operand input;
    const Output* outputs;
};

KERNEL(pool, Pool, 1) {
    const Output own = p.outputs[block_x()];
    p.target.fill([&](int column) {
        float sum = 0.0f;
        for (int row = own.row + 1 - own.pooled; row <= own.row; ++row) sum += p.input.row(row)[column];
        return sum / own.pooled;
    });
}

struct Unary {
    Target target;
    Operand input;
    Real constant;
};

KERNEL(scale, Unary, 1) {
    p.target.fill([&](int column) { return p.constant * p.input.at(column); });
}

KERNEL(soft_cap, Unary, 1) {
    p.target.fill([&](int column) { return p.constant * tanhf(p.input.at(column) / p.constant); });
}

struct Clamp {
    Target target;
    Operand input;
    Real least, most;
};

KERNEL(clamp_values, Clamp, 1) {
    p.target.fill([&](int column) {
        // Comparisons keep NaN.
        const float value = p.input.at(column), low = p.least, high = p.most;
        return value > high ? high : value < low ? low : value;
    });
}

struct Binary {
    Target target;
    Operand left, right;
};

KERNEL(add, Binary, 1) {
    p.target.fill([&](int column) { return p.left.at(column) + p.right.at(column); });
}

// The left has a row for each choice, and the right is the route.
KERNEL(expert_combine, Binary, 1) {
    p.target.fill([&](int column) {
        const int choices = p.right.width / 2;
        float sum = 0.0f;
        for (int choice = 0; choice < choices; ++choice) {
            sum = fmaf(p.right.at(choices + choice), p.left.row(block_x() * choices + choice)[column], sum);
        }
        return sum;
    });
}

struct Glu {
    Target target;
    Operand gate, up;
    Activation activation;
};

KERNEL(glu, Glu, 1) {
    p.target.fill([&](int column) { return p.activation.apply(p.gate.at(column), p.up.at(column)); });
}

// The input may be the output.
struct Activate {
    Target target;
    Operand input;
    Activation activation;
};

KERNEL(activate, Activate, 1) {
    p.target.fill([&](int column) { return p.activation.apply(p.input.at(column), 1.0f); });
}

struct LayerNorm {
    Target target;
    const float* input;
    Norm norm;
    const float* bias;
};

KERNEL(layer_norm, LayerNorm, 1) {
    const int width = p.target.width;
    const float* values = row_of(p.input, block_x(), width);
    float sum = 0.0f, squares = 0.0f;
    for (int index = thread(); index < width; index += THREADS) sum += values[index];
    const float mean = across_block<Sum>(sum) / width;
    for (int index = thread(); index < width; index += THREADS) {
        squares = fmaf(values[index] - mean, values[index] - mean, squares);
    }
    const float factor = p.norm.factor(across_block<Sum>(squares), width);
    p.target.fill([&](int column) {
        return (values[column] - mean) * factor * p.norm.weights[column] + (p.bias ? p.bias[column] : 0.0f);
    });
}

// Here a row is one run of the norm's size.
struct RmsNorm {
    Target target;
    const float* input;
    Norm norm;
    const float* residual;
};

KERNEL(rms_norm, RmsNorm, 1) {
    const float* values = row_of(p.input, block_x(), p.target.width);
    const float factor = p.norm.factor_of(values, p.target.width);
    p.target.fill([&](int column) {
        const float normed = p.norm.apply(values, column, factor);
        return p.residual ? normed + row_of(p.residual, block_x(), p.target.width)[column] : normed;
    });
}

struct Rope {
    float* output;
    Heads heads;
};

// A head for each warp.
KERNEL(rope, Rope, 1) {
    const int index = block_y() * WARPS + warp();
    if (index >= p.heads.count) return;
    const Head head = head_of<WARP>(p.heads, block_x(), index);
    float* output = row_of(p.output, block_x() * p.heads.count + index, p.heads.size);
    for (int column = lane(); column < p.heads.size; column += WARP) output[column] = head.at(column);
}
