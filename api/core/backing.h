#ifndef BLOCKYARD_API_CORE_BACKING_H_
#define BLOCKYARD_API_CORE_BACKING_H_

#include "api/blockyard.h"
#include "base/ids.h"

namespace blockyard::internal {

inline int ToConstant(Backing backing) {
  return backing == Backing::kPages ? BLOCKYARD_BACKING_PAGES
                                    : BLOCKYARD_BACKING_SEGMENTS;
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_CORE_BACKING_H_
