#include "arena.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>

// Under AddressSanitizer a gap follows each part, so that a backend's overflow is caught.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
constexpr size_t kRedZone = 16;
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
constexpr size_t kRedZone = 0;
#endif

namespace neso {

Arena::Arena() { ASAN_POISON_MEMORY_REGION(room_, kRoom); }

Arena::~Arena() {
  ASAN_UNPOISON_MEMORY_REGION(room_, kRoom);
  while (Block* block = newest_) {
    newest_ = block->older;
    std::free(block);
  }
}

char* Arena::new_block(size_t size, bool zeroed) {
  if (size >= PTRDIFF_MAX - sizeof(Block)) throw std::bad_alloc();
  void* memory = zeroed ? std::calloc(1, sizeof(Block) + size) : std::malloc(sizeof(Block) + size);
  if (!memory) throw std::bad_alloc();
  newest_ = new (memory) Block{newest_};
  return reinterpret_cast<char*>(newest_ + 1);
}

void* Arena::bytes(size_t size) {
  constexpr size_t kRefill = 1024 - sizeof(Block);
  if (left_ < kRedZone || size > left_ - kRedZone) {
    if (size > kRefill / 2) return new_block(size);
    next_ = new_block(kRefill);
    left_ = kRefill;
    ASAN_POISON_MEMORY_REGION(next_, left_);
  }
  const size_t rounded = (size + kRedZone + kAlignment - 1) & ~(kAlignment - 1);
  void* memory = next_;
  next_ += rounded;
  left_ -= rounded;
  ASAN_UNPOISON_MEMORY_REGION(memory, size);
  return memory;
}

void* Arena::zeros(size_t size) {
  constexpr size_t kPage = 4096;  // calloc need not clear pages that are fresh from the system
  return size < kPage ? std::memset(bytes(size), 0, size) : new_block(size, true);
}

void* Arena::copy(const void* data, size_t size) {
  void* memory = bytes(size);
  return size ? std::memcpy(memory, data, size) : memory;
}

neso_text Arena::copy(neso_text text) {
  if (text.size == 0) return {"", 0};
  char* data = static_cast<char*>(std::memcpy(bytes(text.size + 1), text.data, text.size));
  data[text.size] = '\0';
  return {data, text.size};
}

neso_parameter Arena::copy(const neso_parameter& parameter) {
  return {copy(parameter.key), parameter.type, parameter.bits, copy(parameter.text)};
}

neso_tensor Arena::copy(const neso_tensor& tensor) {
  const auto* shape =
      static_cast<const int64_t*>(copy(tensor.shape, tensor.rank * sizeof(int64_t)));
  return {copy(tensor.name), tensor.type, shape, tensor.rank, tensor.buffer};
}

}  // namespace neso
