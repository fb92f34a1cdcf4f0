// The C++ API, with and without exceptions.

#include <blockyard.h>

#include <blockyard.hpp>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <new>

int main() {
  const blockyard::Stream stream(/*device=*/0);
  const blockyard::Buffer weights(64 << 20, stream);
  const blockyard::Buffer table(1000, stream, blockyard::Allocator(),
                                std::align_val_t{4096});
  const blockyard::Buffer staging = blockyard::Buffer::Pinned(1 << 20);
  const uint64_t live =
      blockyard::Allocator().Stat(0, "allocation.all.current");
  std::cout << live << " blocks on the device\n";

  const blockyard::Buffer huge(std::nothrow, size_t{1} << 45, stream);
  if (huge.data() == nullptr) std::cout << "no room for the huge one\n";
}
