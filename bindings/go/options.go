package sconce

// A LoadOption changes how [Load] runs a model.
type LoadOption func(fields map[string]any)

// An Option changes one request. What none sets is as the model's authors recommend, or else as in llama.cpp.
type Option func(fields map[string]any)

func set(name string, value any) func(map[string]any) {
	return func(fields map[string]any) { fields[name] = value }
}

// Device chooses "auto", "cpu", "gpu" or "gpu:N"; or several that share the layers, such as "gpu:0,gpu:1".
func Device(name string) LoadOption { return set("device", name) }

// Threads sets the number of CPU threads.
func Threads(count int) LoadOption { return set("threads", count) }

// ContextSize sets the most tokens of a prompt and its reply together.
func ContextSize(tokens int) LoadOption { return set("context", tokens) }

// Parallel lets so many replies run at once. Others wait; by default, all but one.
func Parallel(replies int) LoadOption { return set("parallel", replies) }

// GPULayers keeps all but the last so many layers on the CPU.
func GPULayers(count int) LoadOption { return set("gpu_layers", count) }

// Deterministic makes a reply the same whatever else is running or cached.
func Deterministic() LoadOption { return set("deterministic", true) }

// Quantization quantizes a model while it loads, to a type such as "Q8_0".
func Quantization(name string) LoadOption { return set("quantization", name) }

// ChatTemplate replaces the model's Jinja template.
func ChatTemplate(source string) LoadOption { return set("chat_template", source) }

// IgnoreUnknownSettings opens a model with settings that Sconce does not apply, though it may answer wrongly.
func IgnoreUnknownSettings() LoadOption { return set("ignore_unknown_settings", true) }

// Projector names the mmproj file that holds a GGUF model's tower for images.
func Projector(path string) LoadOption { return set("mmproj", path) }

// ImageTokens sets the most tokens of an image, for a model where their number varies.
func ImageTokens(count int) LoadOption { return set("image_max_tokens", count) }

// Adapter adds a LoRA adapter, which is a PEFT folder or a GGUF file. A scale of 1 applies it as it was trained.
func Adapter(path string, scale float32) LoadOption {
	return func(fields map[string]any) {
		earlier, _ := fields["lora"].([]any)
		fields["lora"] = append(earlier, map[string]any{"path": path, "scale": scale})
	}
}

// DraftModel lets a smaller model of the same vocabulary guess tokens. Replies stay the same.
func DraftModel(path string) LoadOption { return set("draft_model", path) }

// TensorSplit gives each worker's share of the layers, and then each device's.
func TensorSplit(shares ...float32) LoadOption { return set("tensor_split", shares) }

// Quiet keeps warnings, such as a failed self-test, off standard error.
func Quiet() LoadOption { return set("quiet", true) }

// Workers shares the layers with workers at HOST:PORT, which have this key, or "" for none. It needs a library that
// was built with the cluster feature; and with a key, the ZENOH_RUNTIME setting that docs/cluster.md gives.
func Workers(key string, addresses ...string) LoadOption {
	return func(fields map[string]any) { fields["cluster_key"], fields["workers"] = key, addresses }
}

// AdapterScales gives the model's adapters, in their order, other scales for one request. Those left over are off.
func AdapterScales(first float32, others ...float32) Option {
	var list []any
	for id, scale := range append([]float32{first}, others...) {
		list = append(list, map[string]any{"id": id, "scale": scale})
	}
	return set("lora", list)
}

// MaxTokens ends the reply after so many tokens.
func MaxTokens(count int) Option { return set("max_tokens", count) }

// Seed repeats a reply. Without it, or with 2³² - 1 as in llama.cpp, every reply gets a fresh one.
func Seed(seed uint64) Option { return set("seed", seed) }

// Stop ends the reply before any of these texts.
func Stop(texts ...string) Option { return set("stop", texts) }

// IgnoreEOS goes on past the model's end tokens.
func IgnoreEOS() Option { return set("ignore_eos", true) }

// Temperature flattens or sharpens the choice; 0 always takes the likeliest token.
func Temperature(value float32) Option { return set("temperature", value) }

// TopK keeps so many of the likeliest tokens; 0 keeps all.
func TopK(count int) Option { return set("top_k", count) }

// TopP keeps the likeliest tokens that together reach this probability.
func TopP(share float32) Option { return set("top_p", share) }

// MinP keeps tokens that are at least this fraction as likely as the best.
func MinP(share float32) Option { return set("min_p", share) }

// TypicalP keeps the tokens whose surprise is nearest the entropy, up to this probability.
func TypicalP(share float32) Option { return set("typical_p", share) }

// TopNSigma keeps logits within so many standard deviations of the best.
func TopNSigma(deviations float32) Option { return set("top_n_sigma", deviations) }

// MinKeep makes typical, top-p, min-p and XTC leave at least so many tokens.
func MinKeep(count int) Option { return set("min_keep", count) }

// XTCProbability sets how often XTC drops all but the least likely of the tokens above its threshold.
func XTCProbability(share float32) Option { return set("xtc_probability", share) }

// XTCThreshold sets that threshold, as a probability.
func XTCThreshold(share float32) Option { return set("xtc_threshold", share) }

// RepeatPenalty divides the logits of recent tokens.
func RepeatPenalty(factor float32) Option { return set("repeat_penalty", factor) }

// PresencePenalty is taken from the logit of each recent token.
func PresencePenalty(value float32) Option { return set("presence_penalty", value) }

// FrequencyPenalty is taken from it once for every time that it occurs.
func FrequencyPenalty(value float32) Option { return set("frequency_penalty", value) }

// RepeatLastN sets how many tokens count as recent; -1 for all.
func RepeatLastN(count int) Option { return set("repeat_last_n", count) }

// DRYMultiplier is taken from the logit of a token that would extend a repetition.
func DRYMultiplier(value float32) Option { return set("dry_multiplier", value) }

// DRYBase multiplies that for each token by which the repetition is longer than allowed.
func DRYBase(factor float32) Option { return set("dry_base", factor) }

// DRYAllowedLength sets the shortest repetition that DRY acts on.
func DRYAllowedLength(tokens int) Option { return set("dry_allowed_length", tokens) }

// DRYPenaltyLastN sets how many tokens DRY searches; -1 for all.
func DRYPenaltyLastN(count int) Option { return set("dry_penalty_last_n", count) }

// DRYSequenceBreakers sets the texts that no repetition reaches across.
func DRYSequenceBreakers(texts ...string) Option {
	return set("dry_sequence_breakers", append([]string{}, texts...))
}

// LogitBias is added to these tokens' logits.
func LogitBias(biases map[uint32]float32) Option { return set("logit_bias", biases) }

// JSONSchema holds the reply's content to a schema.
func JSONSchema(schema any) Option { return set("json_schema", schema) }

// Grammar holds the reply's content to a GBNF grammar.
func Grammar(gbnf string) Option { return set("grammar", gbnf) }

// Tools offers tools to a chat, as a list in OpenAI's layout.
func Tools(tools any) Option { return set("tools", tools) }

// Truncate lets [Model.Embed] and [Model.Rerank] cut a text that is too long, which is otherwise an error.
func Truncate() Option { return set("truncate", true) }

// Dimensions keeps the first so many values of an embedding, scaled to length 1 again.
func Dimensions(count int) Option { return set("dimensions", count) }

// PromptName puts one of the model's own prompts, such as "query", before each text to embed.
func PromptName(name string) Option { return set("prompt_name", name) }

// Pooling chooses which tokens make an embedding: "mean", "cls" or "last". By default, the model's files say.
func Pooling(name string) Option { return set("pooling", name) }

// Field sets any other field that the server's requests have.
func Field(name string, value any) Option { return set(name, value) }
