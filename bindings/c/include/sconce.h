#ifndef SCONCE_H
#define SCONCE_H

// Generated from bindings/c/src. To renew it: SCONCE_WRITE_HEADER=1 cargo test -p sconce-c

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Why a stream has ended.
typedef enum SconceFinish {
  // It has not.
  SCONCE_FINISH_NONE = 0,
  // The model ended it, or a stop string did; or every text has its values.
  SCONCE_FINISH_STOP = 1,
  // It reached its `max_tokens`.
  SCONCE_FINISH_LENGTH = 2,
  // The prompt and the reply fill the context.
  SCONCE_FINISH_CONTEXT_FULL = 3,
  // It was cancelled.
  SCONCE_FINISH_CANCELLED = 4,
  // `sconce_stream_next` gave an error.
  SCONCE_FINISH_FAILED = 5,
} SconceFinish;

// What went wrong, for callers that react to it. Later releases may add kinds.
typedef enum SconceErrorKind {
  // Anything else, such as a fault in the library.
  SCONCE_ERROR_KIND_OTHER = 0,
  // An argument, an option or a request makes no sense.
  SCONCE_ERROR_KIND_INVALID_REQUEST = 1,
  // The model cannot be read, is damaged, or needs something that Sconce lacks.
  SCONCE_ERROR_KIND_MODEL = 2,
  // The prompt does not fit the context.
  SCONCE_ERROR_KIND_CONTEXT_OVERFLOW = 3,
  // The device is missing, or failed. The next request loads the model again.
  SCONCE_ERROR_KIND_DEVICE = 4,
  // The host or the device has too little memory.
  SCONCE_ERROR_KIND_OUT_OF_MEMORY = 5,
} SconceErrorKind;

// A failure.
typedef struct SconceError SconceError;

// A model on its device.
typedef struct SconceModel SconceModel;

// A reply that is being generated, or texts that are being embedded or scored. The engine never waits for its reader.
typedef struct SconceStream SconceStream;

// A token of a reply. Its texts are UTF-8, end in NUL, and are never NULL. Later releases may add fields at its end.
typedef struct SconceToken {
  // Its id.
  uint32_t id;
  // The natural logarithm of its probability, before any sampling option.
  float logprob;
  // The content that is now certain: whole characters, and no part of a stop string. It may be empty.
  const char *text;
  // Likewise, the model's reasoning.
  const char *reasoning;
  // The tool calls that it completes, as a JSON list of objects with `id`, `name` and `arguments`, or else empty.
  const char *tool_calls;
} SconceToken;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *sconce_version(void);

// Opens a GGUF file or a Hugging Face folder, and loads it on a device. Gives NULL if that fails.
//
// `options` is NULL or a JSON object, such as `{"device": "gpu", "context": 8192}`.
//
// # Safety
// Texts end in NUL. Here and below, `error` is NULL or can be written. A failure stores an error there, for
// `sconce_error_free`; success leaves it alone.
struct SconceModel *sconce_model_load(const char *path,
                                      const char *options,
                                      struct SconceError **error);

// Frees a model and its device. Its unfinished streams fail, and must still be freed.
//
// # Safety
// `model` is NULL or from `sconce_model_load`, and no other call is using it, or will.
void sconce_model_free(struct SconceModel *model);

// The devices that a model runs on, for people to read. The text lives as long as the model.
//
// # Safety
// Here and below, `model` is NULL, which fails, or a live model. Several threads may use one at once.
const char *sconce_model_device(const struct SconceModel *model);

// Encodes `length` bytes of UTF-8. Gives the number of ids, of which the first `capacity` are stored, or -1.
//
// `add_bos` starts with the model's beginning-of-sequence token, if it wants one. `parse_special` reads text such
// as `<|im_end|>` as the control token that it spells.
//
// # Safety
// `text` has `length` bytes, and `ids` room for `capacity`. Either may be NULL if that is 0.
ptrdiff_t sconce_tokenize(const struct SconceModel *model,
                          const char *text,
                          size_t length,
                          bool add_bos,
                          bool parse_special,
                          uint32_t *ids,
                          size_t capacity,
                          struct SconceError **error);

// Decodes `count` ids. Gives the number of bytes, of which the first `capacity` are stored with no NUL, or -1.
//
// # Safety
// `ids` has `count` entries, and `text` room for `capacity` bytes. Either may be NULL if that is 0.
ptrdiff_t sconce_detokenize(const struct SconceModel *model,
                            const uint32_t *ids,
                            size_t count,
                            char *text,
                            size_t capacity,
                            struct SconceError **error);

// Starts the assistant's next message. Gives NULL if the request is refused.
//
// `request` is the JSON of a chat-completions request, with every option that the server takes, such as
// `{"messages": [{"role": "user", "content": "Hi"}], "temperature": 0.7, "seed": 1}`.
//
// # Safety
// `request` ends in NUL.
struct SconceStream *sconce_chat(const struct SconceModel *model,
                                 const char *request,
                                 struct SconceError **error);

// Like `sconce_chat`, for a completions request, whose `prompt` is a text or a list of ids.
//
// # Safety
// `request` ends in NUL.
struct SconceStream *sconce_complete(const struct SconceModel *model,
                                     const char *request,
                                     struct SconceError **error);

// Starts to embed texts. Gives NULL if the request is refused. `sconce_stream_values` gives the embeddings.
//
// `request` is the JSON of an embeddings request, such as `{"input": ["a cat", "a dog"], "truncate": true}`.
//
// # Safety
// `request` ends in NUL.
struct SconceStream *sconce_embed(const struct SconceModel *model,
                                  const char *request,
                                  struct SconceError **error);

// Like `sconce_embed`, for a reranker's scores: `{"query": "a pet", "documents": ["a cat", "a car"]}`.
//
// # Safety
// `request` ends in NUL.
struct SconceStream *sconce_rerank(const struct SconceModel *model,
                                   const char *request,
                                   struct SconceError **error);

// Waits for the next token. Gives NULL at the end, whose kind `sconce_stream_finish` tells. The token and its texts
// live until the next call on this stream.
//
// # Safety
// Here and below, `stream` is NULL, which fails, or a live stream. One thread at a time reads it.
const struct SconceToken *sconce_stream_next(const struct SconceStream *stream,
                                             struct SconceError **error);

// Waits for a stream of `sconce_embed` or `sconce_rerank` to end. Gives each text's embedding or score, end to end in
// the request's order, and stores the number of floats in `count`. They live as long as the stream. Gives NULL, and a
// count of 0, if it fails or is cancelled.
//
// # Safety
// As for `sconce_stream_next`. `count` is NULL or can be written.
const float *sconce_stream_values(const struct SconceStream *stream,
                                  size_t *count,
                                  struct SconceError **error);

// Why a stream has ended, if it has.
//
// # Safety
// As for `sconce_stream_next`.
enum SconceFinish sconce_stream_finish(const struct SconceStream *stream);

// The seed that repeats this reply. A request without one gets a fresh one.
//
// # Safety
// `stream` is NULL or live.
uint64_t sconce_stream_seed(const struct SconceStream *stream);

// Ends a stream at once. Any thread may call this, also while another waits in `sconce_stream_next`.
//
// # Safety
// `stream` is NULL or live.
void sconce_stream_cancel(const struct SconceStream *stream);

// Frees a stream, which cancels it if it has not ended.
//
// # Safety
// `stream` is NULL or live, and no other call is using it, or will.
void sconce_stream_free(struct SconceStream *stream);

// What went wrong and what to do about it, in UTF-8. The text lives as long as the error.
//
// # Safety
// `error` is NULL, which gives an empty text, or live.
const char *sconce_error_message(const struct SconceError *error);

// The kind of an error.
//
// # Safety
// `error` is NULL or live.
enum SconceErrorKind sconce_error_kind(const struct SconceError *error);

// Frees an error.
//
// # Safety
// `error` is NULL or live, and is not used again.
void sconce_error_free(struct SconceError *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SCONCE_H */
