// A simulated management library. Card N is 40+N percent busy, draws 100.5+N watts of 300,
// and uses 2.5 joules between two readings. A process holds CONTEXT_BYTES where it has a context.
#include "cards.h"

#include <nvml.h>
#include <stdint.h>

// A handle is a card's number from 1, plus MAX_CARDS for its MIG slice.
static nvmlDevice_t handle_of(int card, int is_slice) { return (nvmlDevice_t)(intptr_t)(1 + card + is_slice * MAX_CARDS); }
static int number_of(nvmlDevice_t device) { return (intptr_t)device - 1; }
#define CARD (number_of(device) % MAX_CARDS)
#define NEED_WHOLE_CARD if (number_of(device) >= MAX_CARDS) return NVML_ERROR_NOT_SUPPORTED

nvmlReturn_t nvmlInit(void) {
    read_cards();
    return card_count ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (int card = 0; card < card_count; card++) {
        char own[] = "GPU-XXXXXXXX-XXXX-XXXX-XXXX-XXXXXXXXXXXX", digits[3];
        snprintf(digits, sizeof digits, "%02x", (unsigned char)uuid_byte(card));
        for (char *x; (x = strchr(own, 'X'));) memcpy(x, digits, 2);
        if (cards[card].is_mig) memcpy(own, "MIG", 3);
        if (!strcmp(own, uuid)) return *device = handle_of(card, cards[card].is_mig), NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *id, nvmlDevice_t *device) {
    unsigned card;
    if (sscanf(id, BUS_ID, &card) != 1) return NVML_ERROR_NOT_FOUND;
    return *device = handle_of(card, 0), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    NEED_WHOLE_CARD;
    return *rates = (nvmlUtilization_t){.gpu = 40 + CARD, .memory = 7}, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = CARD_BYTES, memory->reserved = 1, memory->used = (CARD + 1) << 20;
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    NEED_WHOLE_CARD;
    return *milliwatts = 100500 + 1000 * CARD, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    NEED_WHOLE_CARD;
    return *milliwatts = 300000, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    static unsigned long long used[MAX_CARDS];
    NEED_WHOLE_CARD;
    return *millijoules = (1ull << 40) + (used[CARD] += 2500), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {
    const char *path = getenv("SIMULATED_GPU_LOG");
    FILE *log = path ? fopen(path, "re") : NULL;
    unsigned room = *count, pid;
    char event[16];
    int card;
    for (*count = 0; log && fscanf(log, "%u %15s %d %*u", &pid, event, &card) == 3;)
        if (!strcmp(event, "context") && card == CARD && (*count)++ < room)
            processes[*count - 1] = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = CONTEXT_BYTES};
    if (log) fclose(log);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
