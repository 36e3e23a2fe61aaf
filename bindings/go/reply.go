package sconce

// #include "sconce.h"
import "C"

import (
	"context"
	"encoding/json"
	"iter"
	"strings"
)

// A Message is one turn of a conversation.
type Message struct {
	// Role is "system", "user", "assistant" or "tool".
	Role    string
	Content string
	// ToolCalls are those that an assistant's message made.
	ToolCalls []ToolCall
	// ToolCallID names the call that a tool's message answers.
	ToolCallID string
	// Images are the contents of PNG, JPEG, WebP, GIF or BMP files. They go before the text.
	Images [][]byte
}

// A ToolCall is a model's request to run a tool.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is the text of a JSON object.
	Arguments string `json:"arguments"`
}

// A Token is one step of a reply.
type Token struct {
	ID uint32
	// Logprob is the natural logarithm of its probability, before any sampling option.
	Logprob float32
	// Text is the content that is now certain: whole characters, and no part of a stop string. It may be empty.
	Text string
	// Reasoning is the same for the model's reasoning.
	Reasoning string
	// ToolCalls are those that it completes.
	ToolCalls []ToolCall
}

// A FinishReason says why a reply ended.
type FinishReason string

// The reasons. A reply that is still running, was abandoned or failed has none.
const (
	FinishStop        FinishReason = "stop"
	FinishLength      FinishReason = "length"
	FinishContextFull FinishReason = "context_full"
)

// A Reply is generated while its tokens are ranged over. One goroutine at a time may use it.
type Reply struct {
	// Seed repeats the reply. It is known from the first token on.
	Seed uint64
	// Finish is known after the last token.
	Finish FinishReason

	ctx   context.Context
	start func() (*C.SconceStream, error)
}

// Chat asks for the assistant's next message.
func (m *Model) Chat(ctx context.Context, messages []Message, options ...Option) *Reply {
	turns := make([]map[string]any, len(messages))
	for index, message := range messages {
		turns[index] = message.fields()
	}
	return m.reply(ctx, map[string]any{"messages": turns}, options, func(request *C.char, failure **C.SconceError) *C.SconceStream {
		return C.sconce_chat(m.handle, request, failure)
	})
}

// Complete continues a text, without the model's chat template.
func (m *Model) Complete(ctx context.Context, prompt string, options ...Option) *Reply {
	return m.reply(ctx, map[string]any{"prompt": prompt}, options, func(request *C.char, failure **C.SconceError) *C.SconceStream {
		return C.sconce_complete(m.handle, request, failure)
	})
}

func (message Message) fields() map[string]any {
	fields := map[string]any{"role": message.Role, "content": message.Content}
	var calls []any
	for _, call := range message.ToolCalls {
		function := map[string]any{"name": call.Name, "arguments": call.Arguments}
		calls = append(calls, map[string]any{"id": call.ID, "type": "function", "function": function})
	}
	if calls != nil {
		fields["tool_calls"] = calls
	}
	if len(message.Images) > 0 {
		// JSON has bytes as Base64.
		fields["images"] = message.Images
	}
	if message.ToolCallID != "" {
		fields["tool_call_id"] = message.ToolCallID
	}
	return fields
}

// A streamCall is one of the library's functions that start a stream from a request.
type streamCall func(*C.char, **C.SconceError) *C.SconceStream

func (m *Model) reply(ctx context.Context, fields map[string]any, options []Option, call streamCall) *Reply {
	return &Reply{ctx: ctx, start: m.starter(fields, options, call)}
}

func (m *Model) starter(fields map[string]any, options []Option, call streamCall) func() (*C.SconceStream, error) {
	for _, option := range options {
		option(fields)
	}
	return func() (stream *C.SconceStream, err error) {
		err = withJSON(fields, func(request *C.char) error {
			return m.use(func(failure **C.SconceError) { stream = call(request, failure) })
		})
		return stream, err
	}
}

// Tokens generates the reply, anew each time that it is ranged over. An error, the context's too, comes last.
// Leaving the loop stops the work.
func (r *Reply) Tokens() iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		if err := r.generate(func(token Token) bool { return yield(token, nil) }); err != nil {
			yield(Token{}, err)
		}
	}
}

// Text generates the reply and gives its content; with an error, the part before that.
func (r *Reply) Text() (string, error) {
	var text strings.Builder
	err := r.generate(func(token Token) bool {
		text.WriteString(token.Text)
		return true
	})
	return text.String(), err
}

func (r *Reply) generate(take func(Token) bool) error {
	r.Finish = ""
	if err := r.ctx.Err(); err != nil {
		return err
	}
	stream, err := r.start()
	if err != nil {
		return err
	}
	defer C.sconce_stream_free(stream)
	defer cancelWith(r.ctx, stream)()
	r.Seed = uint64(C.sconce_stream_seed(stream))

	for r.ctx.Err() == nil {
		var failure *C.SconceError
		next := C.sconce_stream_next(stream, &failure)
		if next == nil {
			r.Finish = map[C.enum_SconceFinish]FinishReason{
				C.SCONCE_FINISH_STOP:         FinishStop,
				C.SCONCE_FINISH_LENGTH:       FinishLength,
				C.SCONCE_FINISH_CONTEXT_FULL: FinishContextFull,
			}[C.sconce_stream_finish(stream)]
			if failure != nil || r.Finish != "" {
				return takeError(failure)
			}
			break
		}
		token, err := copyToken(next)
		if err != nil || !take(token) {
			return err
		}
	}
	return r.ctx.Err()
}

// cancelWith cancels stream when ctx ends. Once the function that it gives has returned, stream may be freed.
func cancelWith(ctx context.Context, stream *C.SconceStream) func() {
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		C.sconce_stream_cancel(stream)
		close(cancelled)
	})
	return func() {
		if !stop() {
			<-cancelled
		}
	}
}

func copyToken(next *C.SconceToken) (token Token, err error) {
	token = Token{ID: uint32(next.id), Logprob: float32(next.logprob), Text: C.GoString(next.text), Reasoning: C.GoString(next.reasoning)}
	if calls := C.GoString(next.tool_calls); calls != "" {
		err = json.Unmarshal([]byte(calls), &token.ToolCalls)
	}
	return token, err
}
