// A qemu-user plugin that counts the instructions which a program's first thread executes.
//
// On standard error it prints `mark COUNT` at each write to any other file, and at even
// distances `sample COUNT WORD...`, with the instructions that run next.
// Debian ships no header, so the few calls of qemu 7.2's plugin interface are declared here.
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t plugin_id;
struct translation;
struct instruction;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t, uint64_t));
size_t qemu_plugin_tb_n_insns(const struct translation *);
struct instruction *qemu_plugin_tb_get_insn(const struct translation *, size_t index);
const void *qemu_plugin_insn_data(const struct instruction *);

int qemu_plugin_version = 1;

// The distance is a prime, so that samples do not fall in step with a loop.
enum { SAMPLE_DISTANCE = 1000003, SAMPLE_LENGTH = 1000, LONGEST_BLOCK = 512, WRITE_CALL = 64 };

struct block {
    size_t length;
    uint32_t words[];
};

static uint64_t executed, next_sample;
static uint32_t sample[SAMPLE_LENGTH + LONGEST_BLOCK];
static size_t sampled;

static void on_block(unsigned thread, void *data) {
    const struct block *block = data;
    if (thread != 0) return;
    executed += block->length;
    if (executed < next_sample) return;
    memcpy(sample + sampled, block->words, block->length * sizeof *sample);
    sampled += block->length;
    if (sampled < SAMPLE_LENGTH) return;
    static char line[32 + 9 * (SAMPLE_LENGTH + LONGEST_BLOCK)];
    char *end = line + sprintf(line, "sample %" PRIu64, next_sample);
    for (size_t index = 0; index < sampled; index++) end += sprintf(end, " %08" PRIx32, sample[index]);
    fprintf(stderr, "%s\n", line);
    sampled = 0;
    next_sample += SAMPLE_DISTANCE;
}

static void on_translation(plugin_id id, struct translation *translation) {
    const size_t length = qemu_plugin_tb_n_insns(translation);
    struct block *block = malloc(sizeof *block + length * sizeof *block->words);
    block->length = length;
    for (size_t index = 0; index < length; index++) {
        memcpy(&block->words[index], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translation, index)), 4);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(translation, on_block, 0, block);
}

static void on_system_call(plugin_id id, unsigned thread, int64_t number, uint64_t file) {
    if (thread == 0 && number == WRITE_CALL && file != 2) fprintf(stderr, "mark %" PRIu64 "\n", executed);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
