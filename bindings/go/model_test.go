package sconce_test

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"sconce"
)

const fixtures = "../../tests/fixtures/"

// A folder with a tiny model of random weights, and a vocabulary of ASCII.
var tinyModel string

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "sconce")
	for _, part := range []string{"models/llama3/folder", "ascii"} {
		err = errors.Join(err, os.CopyFS(folder, os.DirFS(fixtures+part)))
	}
	if err != nil {
		log.Fatal(err)
	}
	tinyModel = folder
	defer func() { _ = os.RemoveAll(folder) }()
	m.Run()
}

func load(t *testing.T, device string, options ...sconce.LoadOption) *sconce.Model {
	t.Helper()
	return loadFrom(t, tinyModel, device, options...)
}

// loadFrom skips the test where there is no GPU adapter, except in CI.
func loadFrom(t *testing.T, path, device string, options ...sconce.LoadOption) *sconce.Model {
	t.Helper()
	model, err := sconce.Load(path, append(options, sconce.Device(device))...)
	if errors.Is(err, sconce.ErrDevice) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil || !strings.HasPrefix(model.Device(), device) {
		t.Fatal("not on ", device, ": ", err)
	}
	t.Cleanup(func() { _ = model.Close() })
	return model
}

func onEveryDevice(t *testing.T, test func(t *testing.T, device string)) {
	for _, device := range []string{"cpu", "gpu"} {
		t.Run(device, func(t *testing.T) { test(t, device) })
	}
}

func ids(t *testing.T, reply *sconce.Reply) (ids []uint32) {
	t.Helper()
	for token, err := range reply.Tokens() {
		if err != nil {
			t.Error(err)
		}
		ids = append(ids, token.ID)
	}
	return ids
}

func TestParallelRepliesAreTransformers(t *testing.T) {
	var answers struct {
		Cases []struct{ Prompt, Tokens []uint32 }
	}
	file, err := os.ReadFile(fixtures + "models/llama3/answers.json")
	if err := errors.Join(err, json.Unmarshal(file, &answers)); err != nil || len(answers.Cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	onEveryDevice(t, func(t *testing.T, device string) {
		model := load(t, device, sconce.Parallel(3))
		var group sync.WaitGroup
		for _, want := range answers.Cases {
			group.Add(1)
			go func() {
				defer group.Done()
				greedy := []sconce.Option{sconce.Temperature(0), sconce.IgnoreEOS(), sconce.MaxTokens(len(want.Tokens))}
				reply := model.Complete(context.Background(), "", append(greedy, sconce.Field("prompt", want.Prompt))...)
				if got := ids(t, reply); !slices.Equal(got, want.Tokens) || reply.Finish != sconce.FinishLength {
					t.Errorf("%v (%s), not %v", got, reply.Finish, want.Tokens)
				}
			}()
		}
		group.Wait()
	})
}

func TestTokensDecodeToTheirText(t *testing.T) {
	model := load(t, "cpu")
	for text, count := range map[string]int{"": 0, "Hi there": 8, "<end><end>": 2} {
		ids, err := model.Tokenize(text)
		again, laterErr := model.Detokenize(ids)
		if err := errors.Join(err, laterErr); err != nil || len(ids) != count || again != text {
			t.Errorf("%q gave %v and %q: %v", text, ids, again, err)
		}
	}
}

func TestErrorsHaveKindsAndCauses(t *testing.T) {
	model, ctx := load(t, "cpu", sconce.ContextSize(32)), context.Background()
	check := func(err, kind error, words string) {
		t.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
			t.Errorf("%v is not %v about %q", err, kind, words)
		}
	}
	_, err := sconce.Load("missing.gguf")
	check(err, sconce.ErrModel, "missing.gguf")
	_, err = model.Complete(ctx, strings.Repeat("z", 40)).Text()
	check(err, sconce.ErrContextOverflow, "40")
	_, err = model.Complete(ctx, "a", sconce.TopP(2)).Text()
	check(err, sconce.ErrInvalidRequest, "top_p")
	_ = model.Close()
	_, err = model.Complete(ctx, "a").Text()
	check(err, sconce.ErrClosed, "closed")
}

func TestStoppingEarlyLeavesTheModelUsable(t *testing.T) {
	model := load(t, "cpu", sconce.ContextSize(1<<16))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	endless := model.Complete(ctx, "a", sconce.IgnoreEOS())
	for range endless.Tokens() {
		break
	}
	var last error
	for _, err := range endless.Tokens() {
		// This one waits for the only place, so it ends only if its context wakes it.
		if last = err; err == nil {
			go cancel()
			if _, err := model.Complete(ctx, "b").Text(); !errors.Is(err, context.Canceled) {
				t.Error("the waiting reply gave ", err)
			}
		}
	}
	if !errors.Is(last, context.Canceled) || endless.Finish != "" {
		t.Error("the running reply gave ", last, endless.Finish)
	}
	if got := ids(t, model.Complete(context.Background(), "a", sconce.IgnoreEOS(), sconce.MaxTokens(3))); len(got) != 3 {
		t.Error(got)
	}
}
