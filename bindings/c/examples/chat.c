// Asks a model one question, and prints its answer as it comes.
//
//   cargo build --release -p sconce-c
//   cc bindings/c/examples/chat.c -Ibindings/c/include -Ltarget/release -lsconce_c -o chat
//   LD_LIBRARY_PATH=target/release ./chat model.gguf

#include <inttypes.h>
#include <stdio.h>

#include "sconce.h"

static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky blue?\"}],"
    " \"max_tokens\": 64, \"temperature\": 0.7}";

static void answer(const SconceModel *model, SconceError **error) {
  SconceStream *stream = sconce_chat(model, REQUEST, error);
  if (stream == NULL) {
    return;
  }
  fprintf(stderr, "on %s, seed %" PRIu64 "\n", sconce_model_device(model), sconce_stream_seed(stream));
  const SconceToken *token = NULL;
  while ((token = sconce_stream_next(stream, error)) != NULL) {
    fputs(token->text, stdout);
    fflush(stdout);
  }
  puts(sconce_stream_finish(stream) == SCONCE_FINISH_LENGTH ? "..." : "");
  sconce_stream_free(stream);
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: %s MODEL [OPTIONS_JSON]\n", argv[0]);
    return 2;
  }
  SconceError *error = NULL;
  SconceModel *model = sconce_model_load(argv[1], argv[2], &error);
  if (model != NULL) {
    answer(model, &error);
    sconce_model_free(model);
  }
  if (error != NULL) {
    fprintf(stderr, "error: %s\n", sconce_error_message(error));
    sconce_error_free(error);
    return 1;
  }
  return 0;
}
