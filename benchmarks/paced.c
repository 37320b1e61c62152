// Preloaded into llama-server, this makes each llama_decode last a fixed time, as it would on a quiet GPU.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

#define STEP_NS 40000000L
#define TOKEN_NS 500000L

// llama.h's llama_batch, which is passed by value.
struct batch {
    int32_t n_tokens;
    void *arrays[6];
};

int32_t llama_decode(void *context, struct batch batch) {
    int32_t (*decode)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long nanoseconds = end.tv_nsec + STEP_NS + TOKEN_NS * batch.n_tokens;
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    int32_t status = decode(context, batch);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL)) {
    }
    return status;
}
