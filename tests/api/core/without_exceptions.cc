#include "tests/api/core/without_exceptions.h"

#include <cstddef>
#include <new>

#include "api/blockyard.hpp"
#include "api/blockyard_transfer.hpp"

namespace blockyard {
namespace {

Allocator Limited() {
  return Allocator::Create("driver:simulated,limit:64MiB");
}

}  // namespace

size_t SizeOfBuffer(size_t bytes) {
  const Buffer buffer(bytes, {}, Limited());
  return AddressRange(buffer.data(), buffer.allocator()).second;
}

size_t SizeOfCheckedBuffer(size_t bytes) {
  return Buffer(std::nothrow, bytes, {}, Limited()).size();
}

CheckFunction CheckWithoutExceptions() { return &Check; }

}  // namespace blockyard
