// The tables of a batch, as src/backend/layout.rs lays them out.
#pragma once

struct Row {
    int token, position, type, span, is_given;
};

struct Output {
    // It pools so many rows, which end with its own.
    int row, pooled;
};

// One sequence's part of the batch.
struct Span {
    int first, count, start, slot;
    // Layers with a window up to this size attend both ways.
    int widest_window_ahead;
    // The slot that holds its state from before the batch.
    int source;
};
