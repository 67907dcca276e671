// A program that hosts the C library. It runs a study twice and cancels a third, writes
// their result files, and fails unless the library has left its process as it was.

#include "ondevice_bench.h"

#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

extern char **environ;

#define MODEL "\"catalog\": \"tiny.toml\", \"synthetic\": true, \"model\": \"tiny-llama-4bit\""

typedef struct {
  BenchStudy *study;
  int runs;
  int cancel_after_runs;
} Watcher;

static void count_runs(const char *line, void *context) {
  Watcher *watcher = context;
  if (strstr(line, "TTFT") && ++watcher->runs == watcher->cancel_after_runs) {
    bench_study_cancel(watcher->study);
  }
}

static void run_and_save(Watcher *watcher, const char *path) {
  char *error = NULL;
  char *results = bench_study_run(watcher->study, count_runs, watcher, &error);
  if (error) fprintf(stderr, "%s\n", error);
  assert(results && !error);
  FILE *file = fopen(path, "w");
  fputs(results, file);
  fclose(file);
  bench_text_free(results);
}

static void expect_error(const char *json, const char *words) {
  char *error = NULL;
  BenchStudy *study = bench_study_new(json, &error);
  assert(!study || !bench_study_run(study, NULL, NULL, &error));
  assert(strstr(error, words));
  bench_text_free(error);
  bench_study_free(study);
}

static int count_variables(void) {
  int count = 0;
  while (environ[count]) count++;
  return count;
}

int main(void) {
  int variables = count_variables();
  signal(SIGINT, SIG_DFL);

  Watcher whole = {bench_study_new(
      "{" MODEL ", \"backend\": \"cpu\", \"threads\": [1, 2], \"prompt\": \"9:6\", \"runs\": 3, \"warmup\": 1}",
      NULL)};
  run_and_save(&whole, "first.json");
  run_and_save(&whole, "second.json");
  assert(whole.runs == 2 * 2 * 4);
  bench_study_free(whole.study);

  Watcher cancelled = {
      bench_study_new("{" MODEL ", \"backend\": \"cpu\", \"prompt\": \"9:6\", \"runs\": 9999}", NULL), 0, 4};
  run_and_save(&cancelled, "cancelled.json");
  bench_study_free(cancelled.study);

  expect_error(NULL, "not a JSON object");
  expect_error("{\"rnus\": 3}", "did you mean runs");
  expect_error("{\"worker\": \"sh\"}", "may not set worker");
  expect_error("{\"model\": \"gone.gguf\"}", "gone.gguf");
  assert(!bench_study_run(NULL, NULL, NULL, NULL));

  assert(count_variables() == variables && signal(SIGINT, SIG_DFL) == SIG_DFL);
  return 0;
}
