#ifndef BLOCKYARD_TRACE_PYTORCH_MODEL_SHADOW_H_
#define BLOCKYARD_TRACE_PYTORCH_MODEL_SHADOW_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "trace/pytorch_model/model.h"

namespace blockyard::internal::pytorch_model {

// Follows a running job on a model, until that runs out of memory. Under a
// limit, its records are bounded by the limit and the number of live blocks,
// however long the job runs. Not thread-safe.
class Shadow {
 public:
  explicit Shadow(Mode mode) : model_(mode) {}

  void set_limit(size_t bytes) { model_.set_limit(bytes); }

  // `id` names the block until it is freed. An unknown one is ignored.
  void Allocate(uint64_t id, size_t bytes, uint64_t stream);
  void Free(uint64_t id);
  void EmptyCache();

  const Usage& usage() const { return model_.usage(); }
  // The limit under which it ran out of memory, if it has.
  std::optional<size_t> ran_out_under() const { return ran_out_under_; }

 private:
  Model model_;
  std::unordered_map<uint64_t, Model::Block> blocks_;
  std::optional<size_t> ran_out_under_;
};

}  // namespace blockyard::internal::pytorch_model

#endif  // BLOCKYARD_TRACE_PYTORCH_MODEL_SHADOW_H_
