// Runs bench's protocol inside your own program. docs/library.md says how to build and link it.
// All text is UTF-8. cbindgen makes this file from src/ffi.rs.

#ifndef ONDEVICE_BENCH_H
#define ONDEVICE_BENCH_H

// A study, which may be run any number of times until it is cancelled.
typedef struct BenchStudy BenchStudy;

// Receives a line of progress, which is valid only during the call.
//
// It is called between runs, on a thread of the library, which waits for it. It may cancel the study.
typedef void (*BenchProgress)(const char *line, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reads a study: a JSON object with the keys of a suite, such as {"model": "my.gguf", "runs": 5}.
//
// Gives NULL if it is not valid, and then sets `*error` to a text for `bench_text_free`.
//
// # Safety
// `json` is NULL or ends in NUL. `error` is NULL or may be written.
struct BenchStudy *bench_study_new(const char *json, char **error);

// Measures every case, and gives the result file as a text for `bench_text_free`.
//
// It blocks for as long as that takes. A case that fails is recorded in the result file.
// Gives NULL if the study cannot start, and then sets `*error` to a text for `bench_text_free`.
//
// # Safety
// `study` is NULL or from `bench_study_new`. `progress` is NULL, or may be called with `context`
// from another thread until this returns. `error` is NULL or may be written.
char *bench_study_run(const struct BenchStudy *study,
                      BenchProgress progress,
                      void *context,
                      char **error);

// Asks a study to stop, from any thread. Its run soon returns, with the open cases marked `incomplete`.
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
