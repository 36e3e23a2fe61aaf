package sconce_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"sconce"
)

func sample(model *sconce.Model, options ...sconce.Option) *sconce.Reply {
	unfiltered := []sconce.Option{sconce.TopK(0), sconce.TopP(1), sconce.MinP(0), sconce.Temperature(1.5)}
	return model.Complete(context.Background(), "xyxyxy", slices.Concat(unfiltered, []sconce.Option{sconce.IgnoreEOS(), sconce.MaxTokens(32)}, options)...)
}

func TestNoSeedVariesAndASeedRepeats(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, device string) {
		for _, model := range []*sconce.Model{load(t, device), load(t, device, sconce.DraftModel(tinyModel))} {
			reply := sample(model)
			first, second := ids(t, reply), ids(t, reply)
			if slices.Equal(first, second) {
				t.Error("the same twice: ", first)
			}
			if again := ids(t, sample(model, sconce.Seed(reply.Seed))); !slices.Equal(again, second) {
				t.Errorf("seed %d gave %v, and then %v", reply.Seed, second, again)
			}
		}
	})
}

// The test runs again in processes of its own, where it only prints a reply.
func TestFreshProcessesDiffer(t *testing.T) {
	const role = "SCONCE_TEST_PRINT_REPLY"
	if device := os.Getenv(role); device != "" {
		fmt.Println(ids(t, sample(load(t, device))))
		return
	}
	onEveryDevice(t, func(t *testing.T, device string) {
		load(t, device)
		var replies [2]string
		for index := range replies {
			command := exec.Command(os.Args[0], "-test.run=^TestFreshProcessesDiffer$")
			command.Env = append(os.Environ(), role+"="+device)
			printed, err := command.Output()
			if replies[index], _, _ = strings.Cut(string(printed), "\n"); err != nil || strings.Count(replies[index], " ") != 31 {
				t.Fatal(string(printed), err)
			}
		}
		if replies[0] == replies[1] {
			t.Error("the same twice: ", replies[0])
		}
	})
}

// With one seed, each option must change the reply that the options beside it give.
func TestEveryOptionReachesTheSampler(t *testing.T) {
	type options = []sconce.Option
	// Keeps the reply among the prompt's two letters, so that there are repetitions to act on.
	repetitive := sconce.LogitBias(map[uint32]float32{'x' - '!': 12, 'y' - '!': 12})
	dry, xtc := options{repetitive, sconce.DRYMultiplier(1)}, options{sconce.XTCProbability(1), sconce.XTCThreshold(0.01)}
	cases := map[string]struct {
		option sconce.Option
		beside options
	}{
		"Seed":                {sconce.Seed(8), nil},
		"MaxTokens":           {sconce.MaxTokens(5), nil},
		"Stop":                {sconce.Stop("y"), options{repetitive}},
		"Temperature":         {sconce.Temperature(0.2), nil},
		"TopK":                {sconce.TopK(2), nil},
		"TopP":                {sconce.TopP(0.2), nil},
		"MinP":                {sconce.MinP(0.7), nil},
		"TypicalP":            {sconce.TypicalP(0.2), nil},
		"TopNSigma":           {sconce.TopNSigma(0.3), nil},
		"MinKeep":             {sconce.MinKeep(50), options{sconce.TopP(0.01)}},
		"XTCProbability":      {xtc[0], xtc[1:]},
		"XTCThreshold":        {xtc[1], xtc[:1]},
		"LogitBias":           {repetitive, nil},
		"RepeatPenalty":       {sconce.RepeatPenalty(9), options{repetitive}},
		"PresencePenalty":     {sconce.PresencePenalty(12), options{repetitive}},
		"FrequencyPenalty":    {sconce.FrequencyPenalty(2), options{repetitive}},
		"RepeatLastN":         {sconce.RepeatLastN(1), options{repetitive, sconce.PresencePenalty(12)}},
		"DRYMultiplier":       {sconce.DRYMultiplier(20), dry[:1]},
		"DRYBase":             {sconce.DRYBase(30), dry},
		"DRYAllowedLength":    {sconce.DRYAllowedLength(30), dry},
		"DRYPenaltyLastN":     {sconce.DRYPenaltyLastN(2), dry},
		"DRYSequenceBreakers": {sconce.DRYSequenceBreakers("x"), dry},
		"Grammar":             {sconce.Grammar(`root ::= [0-9]+`), nil},
		"JSONSchema":          {sconce.JSONSchema(map[string]any{"type": "string"}), nil},
	}
	onEveryDevice(t, func(t *testing.T, device string) {
		model := load(t, device, sconce.Deterministic())
		for name, test := range cases {
			beside := append(options{sconce.Seed(7)}, test.beside...)
			without, again := ids(t, sample(model, beside...)), ids(t, sample(model, beside...))
			if with := ids(t, sample(model, append(beside, test.option)...)); slices.Equal(with, without) || !slices.Equal(again, without) {
				t.Errorf("%s: %v with it, and %v and %v without", name, with, without, again)
			}
		}
	})
}
