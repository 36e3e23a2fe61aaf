package sconce

// #include "sconce.h"
import "C"

import (
	"context"
	"slices"
	"unsafe"
)

// Embed gives each text's embedding, of Euclidean length 1. It takes up to 2,048 texts.
func (m *Model) Embed(ctx context.Context, texts []string, options ...Option) ([][]float32, error) {
	values, err := m.values(ctx, map[string]any{"input": texts}, options, func(request *C.char, failure **C.SconceError) *C.SconceStream {
		return C.sconce_embed(m.handle, request, failure)
	})
	if err != nil {
		return nil, err
	}
	count := max(len(texts), 1)
	return slices.Collect(slices.Chunk(values, len(values)/count)), nil
}

// Rerank gives each document's score, which is higher the better it answers the query. It takes up to 2,048 documents.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, options ...Option) ([]float32, error) {
	return m.values(ctx, map[string]any{"query": query, "documents": documents}, options, func(request *C.char, failure **C.SconceError) *C.SconceStream {
		return C.sconce_rerank(m.handle, request, failure)
	})
}

func (m *Model) values(ctx context.Context, fields map[string]any, options []Option, call streamCall) ([]float32, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stream, err := m.starter(fields, options, call)()
	if err != nil {
		return nil, err
	}
	defer C.sconce_stream_free(stream)
	defer cancelWith(ctx, stream)()

	var count C.size_t
	var failure *C.SconceError
	values := C.sconce_stream_values(stream, &count, &failure)
	if failure != nil {
		return nil, takeError(failure)
	}
	if values == nil {
		return nil, ctx.Err()
	}
	return slices.Clone(unsafe.Slice((*float32)(values), count)), nil
}
