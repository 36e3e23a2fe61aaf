package sconce_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"sconce"
)

func TestAnImageGetsTheAnswerOfTransformers(t *testing.T) {
	var answers struct {
		Cases []struct {
			Messages []struct{ Content []struct{ Text string } }
			Tokens   []uint32
		}
	}
	stored, noAnswers := os.ReadFile(fixtures + "towers/qwen3_vl/answers.json")
	picture, noPicture := os.ReadFile(fixtures + "images/square.png")
	if err := errors.Join(noAnswers, noPicture, json.Unmarshal(stored, &answers)); err != nil {
		t.Fatal(err)
	}
	want := answers.Cases[0]
	question := sconce.Message{Role: "user", Content: want.Messages[0].Content[1].Text, Images: [][]byte{picture}}
	model := loadFrom(t, fixtures+"towers/qwen3_vl/folder", "cpu")
	reply := model.Chat(context.Background(), []sconce.Message{question}, sconce.Temperature(0), sconce.MaxTokens(len(want.Tokens)))
	if got := ids(t, reply); !slices.Equal(got, want.Tokens) {
		t.Fatal(got, " is not ", want.Tokens)
	}
}

func TestAnAdapterAppliesUnlessItsScaleIsZero(t *testing.T) {
	says := func(model *sconce.Model, options ...sconce.Option) []uint32 {
		options = append(options, sconce.Temperature(0), sconce.MaxTokens(12), sconce.IgnoreEOS())
		return ids(t, model.Complete(context.Background(), "Hello", options...))
	}
	plain := says(load(t, "cpu"))
	tuned := load(t, "cpu", sconce.Adapter(fixtures+"adapters/llama3/plain", 1))
	if slices.Equal(says(tuned), plain) || !slices.Equal(says(tuned, sconce.AdapterScales(0)), plain) {
		t.Fatal("the scale makes no difference")
	}
}
