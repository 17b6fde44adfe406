/* llama.cpp as a contender, with no Python around it. `with_llama_cpp.py` builds and starts it:
 *
 *   llama-cpp-worker MODEL THREADS FLASH MMAP REPACK BATCH F32_CACHE MODE ...
 *
 *   first-token TEXT        prints the token that follows the text
 *   logits IDS OUT          writes the logits of every token
 *   time IDS OUT PROMPT     for each line of standard input, times the tokens after the first
 *                           PROMPT, one by one, or the prompt if there are none. The first time,
 *                           it writes their logits
 *
 * IDS holds int32, and OUT float32.
 */

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_TOKENS = 1 << 14 };

struct sequence {
    struct llama_context *context;
    struct llama_batch_ext *batch;
    int vocabulary_size;
    llama_token tokens[MAX_TOKENS];
    int length;
};

static void require(bool condition, const char *action) {
    if (!condition) {
        fprintf(stderr, "llama.cpp could not %s\n", action);
        exit(1);
    }
}

static void log_errors(enum ggml_log_level level, const char *text, void *stream) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stream);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Computes the tokens from `start` to `end`, and the logits of the last `outputs`, which go to
 * `out` if there is one. Gives the seconds that it took, without the writing. */
static double feed(struct sequence *sequence, int start, int end, int outputs, FILE *out) {
    double began = now();
    llama_batch_ext_clear(sequence->batch);
    for (llama_pos position = start; position < end; position++) {
        int index = llama_batch_ext_add_token(sequence->batch, 0, sequence->tokens[position]);
        require(index >= 0, "take a token");
        llama_batch_ext_set_pos(sequence->batch, index, &position);
        llama_batch_ext_set_output_logits(sequence->batch, index, position >= end - outputs);
    }
    require(!llama_process(sequence->context, LLAMA_PROCESS_TYPE_DECODE, sequence->batch),
            "decode");
    const float *logits = llama_get_logits(sequence->context);
    double seconds = now() - began;
    size_t count = (size_t)outputs * sequence->vocabulary_size;
    require(!out || (fwrite(logits, sizeof *logits, count, out) == count && !fflush(out)), "write");
    return seconds;
}

static void print_first_token(struct sequence *sequence, const struct llama_vocab *vocabulary) {
    feed(sequence, 0, sequence->length, 1, NULL);
    llama_token token = llama_sampler_sample(llama_sampler_init_greedy(), sequence->context, -1);
    char piece[256];
    int length = llama_token_to_piece(vocabulary, token, piece, sizeof piece, 0, true);
    require(length >= 0, "spell the token");
    printf("%.*s\n", length, piece);
    fflush(stdout);
}

/* Answers as a worker of `tensorhal/src/protocol.rs` answers `time`. */
static void serve(struct sequence *sequence, int prompt, FILE *out) {
    /* Brings in the pages of a mapped file. */
    feed(sequence, 0, 1, 1, NULL);
    unsigned long long bytes = llama_model_size(llama_get_model(sequence->context));
    bool is_prefill = prompt == sequence->length;
    for (char line[4096]; fgets(line, sizeof line, stdin); out = NULL) {
        llama_memory_clear(llama_get_memory(sequence->context), false);
        double prefill = feed(sequence, 0, prompt, 1, is_prefill ? out : NULL);
        double decoding = 0;
        for (int position = prompt; position < sequence->length; position++) {
            decoding += feed(sequence, position, position + 1, 1, out);
        }
        double seconds = is_prefill ? prefill : decoding;
        printf("{\"result\": {\"median\": %.9f, \"weight_bytes\": %llu}}\n", seconds, bytes);
        fflush(stdout);
    }
}

int main(int count, char **arguments) {
    enum { MODEL = 1, THREADS, FLASH, MMAP, REPACK, BATCH, F32_CACHE, MODE, INPUT, OUT, PROMPT };
    require(count > INPUT, "find its arguments");
    bool is_text = !strcmp(arguments[MODE], "first-token");
    bool is_timed = !strcmp(arguments[MODE], "time");
    require(count == 1 + (is_text ? INPUT : is_timed ? PROMPT : OUT), "find its mode's arguments");
    llama_log_set(log_errors, stderr);
    llama_backend_init();

    struct llama_model_params loading = llama_model_default_params();
    loading.load_mode = atoi(arguments[MMAP]) ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
    loading.use_extra_bufts = atoi(arguments[REPACK]);
    struct llama_model *model = llama_model_load_from_file(arguments[MODEL], loading);
    require(model, "load the model");
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);

    static struct sequence sequence;
    const char *input = arguments[INPUT];
    if (is_text) {
        sequence.length = llama_tokenize(vocabulary, input, strlen(input), sequence.tokens,
                                         MAX_TOKENS, true, true);
    } else {
        FILE *ids = fopen(input, "rb");
        require(ids, "open the tokens");
        sequence.length = fread(sequence.tokens, sizeof(llama_token), MAX_TOKENS, ids);
    }
    require(sequence.length > 0 && sequence.length < MAX_TOKENS, "take that many tokens");

    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = running.n_batch = sequence.length;
    running.n_ubatch = atoi(arguments[BATCH]);
    running.n_threads = running.n_threads_batch = atoi(arguments[THREADS]);
    running.flash_attn_type =
        atoi(arguments[FLASH]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.type_k = running.type_v = atoi(arguments[F32_CACHE]) ? GGML_TYPE_F32 : GGML_TYPE_F16;
    sequence.context = llama_init_from_model(model, running);
    require(sequence.context, "make a context");
    sequence.batch = llama_batch_ext_init(sequence.context);
    sequence.vocabulary_size = llama_vocab_n_tokens(vocabulary);

    if (is_text) {
        print_first_token(&sequence, vocabulary);
        return 0;
    }
    FILE *out = fopen(arguments[OUT], "wb");
    require(out, "create the output");
    if (is_timed) {
        serve(&sequence, atoi(arguments[PROMPT]), out);
    } else {
        feed(&sequence, 0, sequence.length, sequence.length, out);
    }
    return 0;
}
