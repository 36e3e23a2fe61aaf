//! Blocks against outside answers.
