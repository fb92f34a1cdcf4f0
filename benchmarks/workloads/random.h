#ifndef BLOCKYARD_BENCHMARKS_WORKLOADS_RANDOM_H_
#define BLOCKYARD_BENCHMARKS_WORKLOADS_RANDOM_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>

namespace blockyard::benchmarks {

// The standard fixes its engines but not its distributions, and a seed must
// give the same workload with every library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Requires count > 0.
  size_t Below(size_t count) { return engine_() % count; }
  double Uniform(double least, double most) {
    const double share = std::ldexp(static_cast<double>(engine_() >> 11), -53);
    return least + share * (most - least);
  }
  // Each doubling is as likely as any other. Requires least > 0.
  double LogUniform(double least, double most) {
    return std::exp(Uniform(std::log(least), std::log(most)));
  }
  bool Chance(double probability) { return Uniform(0, 1) < probability; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_WORKLOADS_RANDOM_H_
