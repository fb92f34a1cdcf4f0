#include "trace/pytorch_model/shadow.h"

#include <cstddef>
#include <cstdint>
#include <optional>

#include "trace/pytorch_model/model.h"

namespace blockyard::internal::pytorch_model {

void Shadow::Allocate(uint64_t id, size_t bytes, uint64_t stream) {
  if (ran_out_under_.has_value()) return;
  if (const std::optional<Model::Block> block =
          model_.Allocate(bytes, stream)) {
    blocks_.emplace(id, *block);
  } else {
    ran_out_under_ = model_.limit();
  }
}

void Shadow::Free(uint64_t id) {
  if (const auto block = blocks_.extract(id)) model_.Free(block.mapped());
}

void Shadow::EmptyCache() { model_.EmptyCache(); }

}  // namespace blockyard::internal::pytorch_model
