// Memory that touches an unreadable page, so that a kernel which reads outside its operand crashes.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <span>

#include "tinygrad/runtime/cpu/host_memory.hpp"

namespace tinygrad::detail {

class FencedFloats {
 public:
  /// The fence is right after the values, or else right before them.
  FencedFloats(std::size_t count, bool fence_before)
      : room_(whole_pages(count * sizeof(float))), pages_(room_ + 2 * page_) {
    char* const first = pages_.data() + page_;
    ensure(::mprotect(pages_.data(), page_, PROT_NONE) == 0 && ::mprotect(first + room_, page_, PROT_NONE) == 0,
           "pages can be fenced");
    values = {reinterpret_cast<float*>(fence_before ? first : first + room_ - count * sizeof(float)), count};
  }

  std::span<float> values;

 private:
  std::size_t page_ = whole_pages(1);
  std::size_t room_;
  MappedPages pages_;
};

}  // namespace tinygrad::detail
