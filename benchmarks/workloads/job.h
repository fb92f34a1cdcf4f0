#ifndef BLOCKYARD_BENCHMARKS_WORKLOADS_JOB_H_
#define BLOCKYARD_BENCHMARKS_WORKLOADS_JOB_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "benchmarks/workloads/random.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

// Writes down an imagined job's calls as a trace. Sizes are in MiB.
class Job {
 public:
  using Block = uint32_t;
  using Blocks = std::vector<Block>;

  explicit Job(uint64_t seed) : random_(seed) {}

  Block Allocate(double mib, int stream = 0);
  void Free(Block block);
  void Record(Block block, int stream);
  void Step();
  void EmptyCache();

  // Allocates the new block before it frees the old one, as a copy must.
  void Replace(Block& block, double mib);
  // These two take what they free out of `blocks`.
  void FreeAny(Blocks& blocks);
  void FreeAll(Blocks& blocks);

  Random& random() { return random_; }
  double live_mib() const;
  internal::Trace Finish() && { return std::move(trace_); }

 private:
  Random random_;
  internal::Trace trace_;
  std::vector<internal::Row> allocations_;  // By block.
  Blocks vacant_;
  uint64_t live_bytes_ = 0;
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_WORKLOADS_JOB_H_
