// Runs bench's protocol inside your own program. docs/library.md says how to build and link it.
// All text is UTF-8. cbindgen makes this file from those that header.rs names.

#ifndef ONDEVICE_BENCH_H
#define ONDEVICE_BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A GGUF model on bench's built-in engine, with one sequence of tokens.
//
// Use and free the model on the thread that loaded it. A function that can fail returns NULL on
// success, or else a message that stays valid until the model's next call. An array or string that
// a function lends belongs to the model, and stays valid until that function is called again or
// the model is freed.
typedef struct BenchModel BenchModel;

// A study, which may be run any number of times until it is cancelled.
typedef struct BenchStudy BenchStudy;

// One message of a conversation.
typedef struct BenchMessage {
  // system, user or assistant.
  const char *role;
  const char *content;
} BenchMessage;

// What an engine is asked to load. The struct and its strings are valid only during `load`.
typedef struct BenchEngineSetup {
  // `sizeof(BenchEngineSetup)` as the library was compiled. Read no field past it.
  size_t size;
  // The model's path.
  const char *model;
  // Where to run the model, as `--backend` names it: cpu, metal, cuda, vulkan1 and so on.
  const char *device;
  // How many threads may compute.
  uint32_t threads;
  // The most tokens that the engine will be asked to hold.
  uint32_t context;
  // A NULL-terminated array of key=value strings: the other settings that were asked for, by
  // their flags (gpu-layers, kv-type and so on), then each `--engine-option`. Refuse an option
  // that you do not know.
  const char *const *options;
} BenchEngineSetup;

// An engine of your own. All calls for one model are made on one thread.
//
// Each function except `free` and `describe` returns NULL on success. On failure it returns a
// message that stays valid until the engine's next call on this thread. No function may throw or
// longjmp.
typedef struct BenchEngine {
  // `sizeof(BenchEngine)` as you compiled it. Fields past it count as NULL.
  size_t size;
  // The engine's name in results, such as "my-engine".
  const char *name;
  // Handed to `load`.
  void *user_data;
  // Loads a model and sets `*model`, which the other functions receive. It must use the setup's
  // device and threads, or fail. Several models may be loaded at once. After a failure, `free`
  // is not called.
  const char *(*load)(void *user_data, const struct BenchEngineSetup *setup, void **model);
  // Forgets every token. This is not timed.
  const char *(*reset)(void *model);
  // Appends tokens, and sets `*held` to the total number of tokens that the model now holds. A
  // wrong count fails the case. A device may still be working when this returns.
  const char *(*feed)(void *model, const uint32_t *ids, size_t count, size_t *held);
  // Points `*logits` at the next token's logits, which must stay valid until the model's next
  // call. Either this function or `pick` is required.
  const char *(*logits)(void *model, const float **logits, size_t *count);
  // Sets `*id` to the likeliest next token that is not masked. If `pick` is NULL, bench picks
  // from `logits`.
  const char *(*pick)(void *model, const uint32_t *masked_ids, size_t masked_count, uint32_t *id);
  // Frees the model.
  void (*free)(void *model);
  // Optional. Keeps only the first `kept` tokens, which are fewer than the model holds, and sets
  // `*held` to `kept`. If that is not possible, it forgets every token and sets `*held` to 0.
  const char *(*rewind)(void *model, size_t kept, size_t *held);
  // Optional. Returns NULL, or a JSON object with fields of a worker's answer to `load`, such as
  // engine_version, device, kv_type, engine_options, offloaded_share and caveats. The object may
  // add gpu_memory_bytes and vocabulary_size. This function is called once, and is not timed.
  const char *(*describe)(void *model);
} BenchEngine;

// Receives a line of progress, which is valid only during the call.
//
// The callback is called between runs, on a thread of the library, which waits for it to return.
// It may cancel the study.
typedef void (*BenchProgress)(const char *line, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Loads a GGUF file on `device`: cpu, metal or cuda. `context` is the most tokens that the model
// can hold. NULL for the device, and 0 for the threads or the context, take the default of
// `bench run`. The first load of a model on a GPU tunes its kernels, and keeps the outcome in
// bench's cache.
//
// On failure it returns NULL and sets `*error` to a message. Free that with `bench_text_free`.
//
// # Safety
// `path` and `device` are NULL or end in NUL. `error` is NULL or may be written.
struct BenchModel *bench_model_load(const char *path,
                                    const char *device,
                                    uint32_t threads,
                                    uint32_t context,
                                    char **error);

// Lends a JSON object that says what runs the model: device, threads, kernels, warnings and more.
//
// # Safety
// `model` is NULL, which gives NULL, or from `bench_model_load`.
const char *bench_model_describe(const struct BenchModel *model);

// Lends the token ids of a whole conversation followed by the start of the reply, with thinking
// off.
//
// # Safety
// `model` is NULL or from `bench_model_load`. There are `message_count` messages, whose texts end
// in NUL. `ids` and `count` may be written.
const char *bench_model_chat_ids(struct BenchModel *model,
                                 const struct BenchMessage *messages,
                                 size_t message_count,
                                 const uint32_t **ids,
                                 size_t *count);

// Lends the ids of a text that starts a sequence, with no template.
//
// # Safety
// `model` is NULL or from `bench_model_load`. `text` ends in NUL. `ids` and `count` may be written.
const char *bench_model_text_ids(struct BenchModel *model,
                                 const char *text,
                                 const uint32_t **ids,
                                 size_t *count);

// Appends tokens. If an id is unknown, or the tokens do not fit the context, nothing is appended.
//
// # Safety
// `model` is NULL or from `bench_model_load`. There are `count` ids.
const char *bench_model_feed(struct BenchModel *model, const uint32_t *ids, size_t count);

// Lends the next token's logits, for a sampler of your own.
//
// # Safety
// `model` is NULL or from `bench_model_load`. `logits` and `count` may be written.
const char *bench_model_logits(struct BenchModel *model, const float **logits, size_t *count);

// Sets `*id` to the likeliest next token, which is not fed to the model. On a GPU this is quicker
// than `bench_model_logits`.
//
// # Safety
// `model` is NULL or from `bench_model_load`. `id` may be written.
const char *bench_model_pick(struct BenchModel *model, uint32_t *id);

// Whether this token ends a reply.
//
// # Safety
// `model` is NULL, which gives true, or from `bench_model_load`.
bool bench_model_ends_reply(const struct BenchModel *model, uint32_t id);

// Lends the text that a reply's next token adds. It is empty for a control token, and for a token
// that ends inside a character. Set `starts_reply` for the first token of each reply.
//
// # Safety
// `model` is NULL or from `bench_model_load`. `text` may be written.
const char *bench_model_next_text(struct BenchModel *model,
                                  uint32_t id,
                                  bool starts_reply,
                                  const char **text);

// Saves the present state in memory until the next reset. It replaces any state saved before.
//
// # Safety
// `model` is NULL or from `bench_model_load`.
const char *bench_model_save_state(struct BenchModel *model);

// Goes back to the saved state and its logits, any number of times. Nothing is computed again.
//
// # Safety
// `model` is NULL or from `bench_model_load`.
const char *bench_model_restore_state(struct BenchModel *model);

// Forgets every token, and the saved state.
//
// # Safety
// `model` is NULL or from `bench_model_load`.
const char *bench_model_reset(struct BenchModel *model);

// Frees a model.
//
// # Safety
// `model` is NULL, or from `bench_model_load` on this thread and not used again.
void bench_model_free(struct BenchModel *model);

// Reads a study: a JSON object with the keys of a suite, such as {"model": "my.gguf", "runs": 5}.
//
// If the study is not valid, it returns NULL and sets `*error` to a message. Free that with
// `bench_text_free`.
//
// # Safety
// `json` is NULL or ends in NUL. `error` is NULL or may be written.
struct BenchStudy *bench_study_new(const char *json, char **error);

// Adds an engine of your own, which runs on threads of the library. The struct and its name are copied.
//
// The study's `backend` names the engine as NAME:DEVICE. For example, ["cpu", "mine:cpu"]
// interleaves it with the built-in engine. A study with no `backend` runs each added engine on the
// CPU. If the engine is not valid, this returns false and sets `*error` to a message. Free that
// with `bench_text_free`.
//
// # Safety
// `study` is NULL, or from `bench_study_new` and in no other use meanwhile. `engine` is NULL or has
// `size` bytes. Its functions and `user_data` stay valid while the study runs, and until every model
// is freed: a run leaves behind a call that hangs. `error` is NULL or may be written.
bool bench_study_add_engine(struct BenchStudy *study,
                            const struct BenchEngine *engine,
                            char **error);

// Measures every case, and returns the result file's JSON. Free that with `bench_text_free`.
//
// The call blocks until the study ends. A case that fails is recorded in the result file. If the
// study cannot start, the call returns NULL and sets `*error` to a message, which is freed in the
// same way.
//
// # Safety
// `study` is NULL or from `bench_study_new`. `progress` is NULL, or may be called with `context`
// from another thread until this returns. `error` is NULL or may be written.
char *bench_study_run(const struct BenchStudy *study,
                      BenchProgress progress,
                      void *context,
                      char **error);

// Asks a study to stop, from any thread. `bench_study_run` soon returns, with the unfinished cases
// marked `incomplete`.
//
// # Safety
// `study` is NULL or from `bench_study_new`.
void bench_study_cancel(const struct BenchStudy *study);

// Frees a study.
//
// # Safety
// `study` is NULL, or from `bench_study_new` and neither running nor used again.
void bench_study_free(struct BenchStudy *study);

// Frees a result file or an error.
//
// # Safety
// `text` is NULL, or from this library, unchanged and not used again.
void bench_text_free(char *text);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ONDEVICE_BENCH_H */
