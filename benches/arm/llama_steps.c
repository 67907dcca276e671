// llama_steps MODEL [IN MORE]...: on one thread, llama.cpp takes in IN tokens from an empty cache,
// and then MORE one at a time. It prints a line after loading, and after each such run.
#include <llama.h>
#include <stdlib.h>
#include <unistd.h>

static void say_nothing(enum ggml_log_level level, const char *text, void *unused) {}

int main(int argc, char **argv) {
    llama_log_set(say_nothing, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 2;
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 2048;
    options.n_threads = options.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, options);
    static llama_token ids[2048];
    for (int index = 0; index < 2048; index++) ids[index] = 100 + index;
    if (write(1, "loaded\n", 7) < 0) return 3;

    for (int run = 2; run + 1 < argc; run += 2) {
        llama_memory_clear(llama_get_memory(context), false);
        if (llama_decode(context, llama_batch_get_one(ids, atoi(argv[run])))) return 3;
        for (int step = 0; step < atoi(argv[run + 1]); step++) {
            if (llama_decode(context, llama_batch_get_one(ids, 1))) return 3;
        }
        llama_synchronize(context);
        if (write(1, "ran\n", 4) < 0) return 3;
    }
    return 0;
}
