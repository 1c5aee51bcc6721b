#pragma once

#include <cstddef>
#include <new>

#include "bridge.h"

namespace neso {

// Memory for the parts of one object, freed with it. The first bytes are within the arena, so a
// small request or response costs one allocation in all. Destructors of the parts do not run.
class Arena {
 public:
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Never null. Aligned as malloc's memory is.
  void* bytes(size_t size);
  void* zeros(size_t size);

  template <typename T>
  T* array(size_t count) {
    T* elements = static_cast<T*>(bytes(count * sizeof(T)));
    for (size_t i = 0; i < count; i++) new (elements + i) T();
    return elements;
  }

  void* copy(const void* data, size_t size);
  // The copy ends in a NUL.
  neso_text copy(neso_text text);
  neso_parameter copy(const neso_parameter& parameter);
  // Copies the name and the shape, but not the data.
  neso_tensor copy(const neso_tensor& tensor);

 private:
  static constexpr size_t kAlignment = alignof(std::max_align_t);
  // With its owner, this is within the largest size that glibc caches for each thread.
  static constexpr size_t kRoom = 640;

  struct alignas(kAlignment) Block {
    Block* older;
  };
  char* new_block(size_t size, bool zeroed = false);

  alignas(kAlignment) char room_[kRoom];
  char* next_ = room_;
  size_t left_ = kRoom;
  Block* newest_ = nullptr;
};

// A list of an arena's objects, which have a member `next`.
template <typename T>
struct List {
  T* first = nullptr;
  T* last = nullptr;
  size_t size = 0;

  void add(T* element) {
    (last ? last->next : first) = element;
    last = element;
    size++;
  }
};

}  // namespace neso
