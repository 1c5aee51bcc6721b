// What the simulated libcuda.so.1 and libnvidia-ml.so.1 share. They are for tests: they
// have no kernels, and say nothing of whether code works on a real card.
//
// SIMULATED_GPUS lists the cards by compute capability, as "9.0,8.0m". An "m" makes one
// a MIG slice. SIMULATED_GPU_LOG names a file that gets a line "PID EVENT CARD BYTES" for
// each context, copy and pinning. With SIMULATED_GPU_NO_SHARING, cards cannot share memory.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CARDS = 8, CONTEXT_BYTES = 300 << 20 };
#define CARD_BYTES (1ull << 30)

static struct { int major, minor, is_mig; } cards[MAX_CARDS];
static int card_count;

static void read_cards(void) {
    const char *list = getenv("SIMULATED_GPUS");
    int used;
    for (card_count = 0; list && card_count < MAX_CARDS; card_count++) {
        if (sscanf(list, "%d.%d%n", &cards[card_count].major, &cards[card_count].minor, &used) != 2) break;
        cards[card_count].is_mig = list[used] == 'm';
        list += used + strspn(list + used, "m,");
    }
}

// Every byte of a card's UUID is this.
static int uuid_byte(int card) { return 0xa0 + card; }
#define BUS_ID "0000:%02x:00.0"
