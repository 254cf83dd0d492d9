// The memory model's C interface, for sim/memory.py.
#include "memory.h"

extern "C" {
Memory* memory_open(const Timing* timing, uint8_t* data, uint64_t base, uint64_t size) {
    return new Memory(*timing, data, base, size);
}
void memory_close(Memory* memory) { delete memory; }
void memory_reset(Memory* memory) { memory->reset(); }
void memory_freeze(Memory* memory, uint64_t cycles) { memory->frozen_until = memory->cycle + cycles; }
void memory_window(Memory* memory, uint64_t start, uint64_t end) {
    memory->window_start = start, memory->window_end = end;
}
bool memory_step(Memory* memory, const Request* request, Reply* reply) {
    memory->step(*request, *reply);
    return !memory->violation;
}
const char* memory_violation(Memory* memory) { return memory->violation; }
uint32_t memory_address(Memory* memory) { return memory->address; }
}
