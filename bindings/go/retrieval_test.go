package sconce_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"sconce"
)

const encoders = fixtures + "encoders/"

// A retrievalCase has sentence-transformers' answers for a tiny model.
type retrievalCase struct {
	Texts                      []string
	LongText                   string `json:"long_text"`
	Query                      string
	Plain, Prompted, Truncated [][]float32
}

func readCase(t *testing.T, name string) (want retrievalCase) {
	t.Helper()
	for _, path := range []string{"samples.json", name + "/answers.json"} {
		file, err := os.ReadFile(encoders + path)
		if err := errors.Join(err, json.Unmarshal(file, &want)); err != nil {
			t.Fatal(err)
		}
	}
	return want
}

func isClose(got, want []float32) bool {
	return len(got) > 0 && slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 0.002 })
}

func TestEmbeddingsAreSentenceTransformers(t *testing.T) {
	want, ctx := readCase(t, "bert"), context.Background()
	onEveryDevice(t, func(t *testing.T, device string) {
		model := loadFrom(t, encoders+"bert/folder", device)
		check := func(texts []string, rows [][]float32, options ...sconce.Option) {
			t.Helper()
			if got, err := model.Embed(ctx, texts, options...); err != nil || !slices.EqualFunc(got, rows, isClose) {
				t.Errorf("%v (%v), not %v", got, err, rows)
			}
		}
		check(want.Texts, want.Plain)
		check(want.Texts, want.Prompted, sconce.PromptName("query"))
		check([]string{want.LongText}, want.Truncated, sconce.Truncate(), sconce.Pooling("mean"))
		if got, err := model.Embed(ctx, want.Texts, sconce.Dimensions(3)); err != nil || len(got) != 4 || len(got[3]) != 3 {
			t.Error(got, err)
		}
	})
}

func TestScoresAreSentenceTransformers(t *testing.T) {
	want := readCase(t, "bert_reranker")
	onEveryDevice(t, func(t *testing.T, device string) {
		model := loadFrom(t, encoders+"bert_reranker/folder", device)
		got, err := model.Rerank(context.Background(), want.Query, want.Texts)
		if err != nil || !isClose(got, slices.Concat(want.Plain...)) {
			t.Errorf("%v (%v), not %v", got, err, want.Plain)
		}
	})
}

func TestRetrievalErrorsHaveKindsAndCauses(t *testing.T) {
	model, ctx := loadFrom(t, encoders+"bert/folder", "cpu"), context.Background()
	check := func(err, kind error, words string) {
		t.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
			t.Errorf("%v is not %v about %q", err, kind, words)
		}
	}
	_, err := model.Embed(ctx, []string{"a", readCase(t, "bert").LongText})
	check(err, sconce.ErrContextOverflow, "input[1]")
	_, err = model.Embed(ctx, []string{})
	check(err, sconce.ErrInvalidRequest, "empty")
	_, err = model.Rerank(ctx, "a", []string{"b"})
	check(err, sconce.ErrInvalidRequest, "is an embedding model")
	_, err = model.Chat(ctx, []sconce.Message{{Role: "user", Content: "Hi"}}).Text()
	check(err, sconce.ErrInvalidRequest, "is an embedding model")
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = model.Embed(ended, []string{"a"})
	check(err, context.Canceled, "canceled")
}
