// What the example does not reach: NULL, bad text, small buffers, cancelling, and a stream that outlives its model.

#include <assert.h>
#include <string.h>

#include "sconce.h"

static SconceError *error = NULL;

static void expect_error(SconceErrorKind kind, const char *words) {
  assert(error != NULL && sconce_error_kind(error) == kind);
  assert(strstr(sconce_error_message(error), words) != NULL);
  sconce_error_free(error);
  error = NULL;
}

static void check_refusals(const char *path) {
  assert(sconce_model_load(NULL, NULL, NULL) == NULL);
  assert(sconce_model_load("no such model", NULL, &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_MODEL, "no such model");
  assert(sconce_model_load(path, "{\"devise\": \"cpu\"}", &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "devise");
  assert(sconce_chat(NULL, "{}", &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "NULL");
  assert(sconce_stream_next(NULL, &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "NULL");
  sconce_stream_cancel(NULL);
  sconce_stream_free(NULL);
  sconce_model_free(NULL);
  sconce_error_free(NULL);
}

static void check_tokens(const SconceModel *model) {
  uint32_t ids[3] = {0, 0, 7};
  char text[3] = {0};
  assert(sconce_tokenize(model, "Hi!", 3, true, true, NULL, 0, &error) == 3);
  assert(sconce_tokenize(model, "Hi!", 3, true, true, ids, 2, &error) == 3 && ids[2] == 7);
  assert(sconce_detokenize(model, ids, 2, text, 2, &error) == 2 && strcmp(text, "Hi") == 0);
  assert(sconce_tokenize(model, "a\xe6\xad", 3, true, true, ids, 3, &error) == -1);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "byte 1");
}

static void check_values(const SconceModel *model) {
  const char *request = "{\"input\": [\"a\", \"bc\", \"a\"], \"pooling\": \"mean\", \"dimensions\": 2}";
  size_t count = 9;
  SconceStream *stream = sconce_embed(model, request, &error);
  const float *values = sconce_stream_values(stream, &count, &error);
  assert(values != NULL && count == 6 && values[0] == values[4] && values[0] != values[2]);
  const float squares = values[2] * values[2] + values[3] * values[3];
  assert(squares > 0.999f && squares < 1.001f);
  assert(sconce_stream_values(stream, NULL, &error) == values && sconce_stream_finish(stream) == SCONCE_FINISH_STOP);
  sconce_stream_free(stream);

  stream = sconce_embed(model, request, &error);
  sconce_stream_cancel(stream);
  assert(sconce_stream_values(stream, &count, &error) == NULL && count == 0 && error == NULL);
  sconce_stream_free(stream);

  stream = sconce_complete(model, "{\"prompt\": \"a\", \"max_tokens\": 1}", &error);
  assert(sconce_stream_values(stream, &count, &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "sconce_stream_next");
  sconce_stream_free(stream);
  assert(sconce_rerank(model, "{\"query\": \"a\", \"documents\": [\"b\"]}", &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "use a reranker");
}

int main(int argc, char **argv) {
  assert(argc == 2);
  check_refusals(argv[1]);
  SconceModel *model = sconce_model_load(argv[1], "{\"device\": \"cpu\", \"context\": 4096}", &error);
  check_tokens(model);
  check_values(model);
  assert(sconce_complete(model, "{\"prompt\": \"a\", \"temprature\": 1}", &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "temprature");
  assert(sconce_complete(model, "{\"prompt\": \"a\", \"n\": 2}", &error) == NULL);
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "one reply");

  const char *endless = "{\"prompt\": \"a\", \"ignore_eos\": true}";
  SconceStream *cancelled = sconce_complete(model, endless, &error);
  assert(sconce_stream_next(cancelled, &error) != NULL);
  sconce_stream_cancel(cancelled);
  assert(sconce_stream_next(cancelled, &error) == NULL && error == NULL);
  assert(sconce_stream_finish(cancelled) == SCONCE_FINISH_CANCELLED);

  SconceStream *orphan = sconce_complete(model, endless, &error);
  sconce_model_free(model);
  while (sconce_stream_next(orphan, &error) != NULL) {
  }
  expect_error(SCONCE_ERROR_KIND_INVALID_REQUEST, "freed");
  sconce_stream_free(orphan);
  sconce_stream_free(cancelled);
  return 0;
}
