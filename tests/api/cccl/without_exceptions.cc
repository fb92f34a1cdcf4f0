// This only has to compile, with -fno-exceptions.

#include <cstddef>

#include "api/cccl/blockyard_cccl.hpp"

namespace blockyard {

void AllocateAndFree(const MemoryResource& resource,
                     size_t bytes) {  // NOLINT(misc-use-internal-linkage)
  resource.deallocate_sync(resource.allocate_sync(bytes), bytes);
}

}  // namespace blockyard
