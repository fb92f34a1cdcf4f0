// Generated workloads that leave memory in pieces.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <vector>

#include "benchmarks/workloads/job.h"
#include "benchmarks/workloads/recipe.h"

namespace blockyard::benchmarks {
namespace {

// Small blocks stay while the large ones between them leave. Then a few
// requests want all that was freed.
void Survivors(const Recipe& recipe, Job& job) {
  const double small = recipe.Value("small_mib");
  const double pair =
      std::clamp(small * (1 + recipe.Value("ratio")), recipe.peak_mib() / 4000,
                 recipe.peak_mib() / 4);
  const auto count = static_cast<int>(recipe.peak_mib() / pair);
  Job::Blocks large;
  for (int i = 0; i < count; ++i) {
    large.push_back(job.Allocate(pair - small));
    job.Allocate(small);
  }
  job.FreeAll(large);
  const int requests = recipe.Count("requests");
  for (int i = 0; i < requests; ++i) {
    job.Allocate(count * (pair - small) / requests);
  }
}

// One block is cut into teeth, and all but every nth is freed. Then a few
// requests want all the holes.
void Comb(const Recipe& recipe, Job& job) {
  const int teeth = recipe.Count("teeth");
  job.Free(job.Allocate(recipe.peak_mib()));
  Job::Blocks leaving;
  for (int i = 0; i < teeth; ++i) {
    const Job::Block tooth = job.Allocate(recipe.peak_mib() / teeth);
    if (i % recipe.Count("nth") != 0) leaving.push_back(tooth);
  }
  job.FreeAll(leaving);
  const int requests = recipe.Count("requests");
  const double holes = recipe.peak_mib() - job.live_mib();
  for (int i = 0; i < requests; ++i) job.Allocate(holes / requests);
}

// A heap grown by small blocks, then the same few huge requests in rounds.
void Phases(const Recipe& recipe, Job& job) {
  const double peak = recipe.peak_mib();
  const double least = std::max(recipe.Value("least_mib"), peak / 12000);
  Job::Blocks blocks;
  while (job.live_mib() + 4 * least < peak) {
    blocks.push_back(job.Allocate(job.random().LogUniform(least, 4 * least)));
    if (job.random().Chance(0.4)) job.FreeAny(blocks);
  }
  const auto survivors = static_cast<size_t>(recipe.Count("survivors"));
  while (blocks.size() > survivors || job.live_mib() > peak / 5) {
    job.FreeAny(blocks);
  }
  std::vector<double> shares(recipe.Count("shapes"));
  for (double& share : shares) share = job.random().Uniform(0.1, 0.6);
  for (int round = 0; round < recipe.Count("rounds"); ++round) {
    for (const double share : shares) {
      Job::Blocks pair = {job.Allocate(share * peak),
                          job.Allocate((0.8 - 1.1 * share) * peak)};
      job.FreeAll(pair);
    }
    job.Step();
  }
}

// Arrays that grow by copying, in any order, and are dropped when memory is up.
void Appending(const Recipe& recipe, Job& job) {
  const int count = recipe.Count("arrays");
  const double first = recipe.peak_mib() / count / 64;
  std::vector<double> sizes(count, first);
  Job::Blocks arrays(count);
  for (Job::Block& array : arrays) array = job.Allocate(first);
  for (int turn = 0; turn < 3000; ++turn) {
    const size_t i = job.random().Below(count);
    sizes[i] *= 1 + recipe.Value("growth");
    if (job.live_mib() + sizes[i] > recipe.peak_mib()) sizes[i] = first;
    job.Replace(arrays[i], sizes[i]);
  }
}

// A loader's stream fills a queue of uneven batches for the default stream.
void Pipeline(const Recipe& recipe, Job& job) {
  const auto depth = static_cast<size_t>(recipe.Count("depth"));
  const double most = recipe.peak_mib() / static_cast<double>(depth + 2);
  std::deque<Job::Block> queue;
  for (int batch = 0; batch < recipe.Count("batches"); ++batch) {
    const double mib = most * job.random().Uniform(recipe.Value("shortest"), 1);
    queue.push_back(job.Allocate(mib, 1));
    if (queue.size() < depth) continue;
    job.Record(queue.front(), 0);
    job.Free(job.Allocate(2 * mib));
    job.Free(queue.front());
    queue.pop_front();
    job.Step();
  }
}

// Tables of equal columns are filtered and joined, and a few are kept.
void Tables(const Recipe& recipe, Job& job) {
  const int columns = recipe.Count("columns");
  const double most = recipe.Value("largest") * recipe.peak_mib() / columns;
  std::vector<Job::Blocks> tables;
  for (int query = 0; query < recipe.Count("queries"); ++query) {
    const double mib = job.random().LogUniform(most / 30, most);
    while (job.live_mib() + (columns + 1) * mib > recipe.peak_mib()) {
      const auto dropped = tables.begin() + job.random().Below(tables.size());
      job.FreeAll(*dropped);
      tables.erase(dropped);
    }
    const Job::Block row_numbers = job.Allocate(mib);
    for (Job::Block& column : tables.emplace_back(columns)) {
      column = job.Allocate(job.random().Chance(0.5) ? mib : mib / 2);
    }
    job.Free(row_numbers);
    job.Step();
  }
}

}  // namespace

std::vector<Kind> FragmentKinds() {
  const Parameter requests = {"requests", 1, 16, true};
  return {
      {"survivors",
       Survivors,
       {{"small_mib", 0.5, 24}, {"ratio", 2, 100}, requests}},
      {"comb", Comb, {{"teeth", 8, 2000, true}, {"nth", 2, 8, true}, requests}},
      {"phases",
       Phases,
       {{"least_mib", 0.3, 24},
        {"survivors", 2, 200, true},
        {"shapes", 2, 8, true},
        {"rounds", 2, 6, true}}},
      {"appending", Appending, {{"arrays", 2, 64, true}, {"growth", 0.1, 1}}},
      {"pipeline",
       Pipeline,
       {{"depth", 2, 64, true},
        {"batches", 200, 2000, true},
        {"shortest", 0.2, 1}}},
      {"tables",
       Tables,
       {{"columns", 2, 24, true},
        {"largest", 0.1, 0.5},
        {"queries", 100, 400, true}}},
  };
}

}  // namespace blockyard::benchmarks
