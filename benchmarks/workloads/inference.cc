// Generated workloads of models that answer requests.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "benchmarks/workloads/job.h"
#include "benchmarks/workloads/recipe.h"

namespace blockyard::benchmarks {
namespace {

// A transformer's weights: matrices of three sizes, and a norm for each layer.
Job::Blocks LoadWeights(Job& job, double mib, int layers) {
  Job::Blocks weights;
  for (int layer = 0; layer < layers; ++layer) {
    for (const double share : {0.12, 0.08, 0.53, 0.27}) {
      weights.push_back(job.Allocate(share * mib / layers));
    }
    weights.push_back(job.Allocate(0.008));
  }
  return weights;
}

Job::Blocks AllocateEqual(Job& job, int count, double mib) {
  Job::Blocks blocks(count);
  for (Job::Block& block : blocks) block = job.Allocate(mib);
  return blocks;
}

// A key-value cache that is concatenated anew for every token.
void Decode(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  const int prompt = recipe.Count("prompt");
  const int end = prompt + std::min(recipe.Count("tokens"), 4000 / layers);
  LoadWeights(job, recipe.Value("weights") * recipe.peak_mib(), layers);
  const double token_mib =
      (recipe.peak_mib() - job.live_mib()) / (2 * layers + 2) / end;
  for (int answer = 0; answer < recipe.Count("answers"); ++answer) {
    Job::Blocks cache = AllocateEqual(job, 2 * layers, prompt * token_mib);
    for (int length = prompt + 1; length <= end; ++length) {
      const Job::Block hidden = job.Allocate(token_mib);
      for (Job::Block& tensor : cache) job.Replace(tensor, length * token_mib);
      job.Free(hidden);
      job.Step();
    }
    job.FreeAll(cache);
  }
}

// After each token the whole cache is copied in the order of the best beams.
void BeamSearch(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  const int prompt = recipe.Count("prompt");
  const int end = prompt + std::min(recipe.Count("tokens"), 2000 / layers);
  LoadWeights(job, recipe.Value("weights") * recipe.peak_mib(), layers);
  const double token_mib =
      (recipe.peak_mib() - job.live_mib()) / (4 * layers) / end;
  Job::Blocks cache = AllocateEqual(job, 2 * layers, prompt * token_mib);
  for (int length = prompt + 1; length <= end; ++length) {
    for (Job::Block& tensor : cache) job.Replace(tensor, length * token_mib);
    job.Allocate(recipe.Value("scores_mib"));  // Kept for the answer.
    Job::Blocks sorted = AllocateEqual(job, 2 * layers, length * token_mib);
    job.FreeAll(cache);
    cache = sorted;
    job.Step();
  }
}

// Requests whose sizes never repeat, ending in any order.
void Serve(const Recipe& recipe, Job& job, int streams) {
  const double most = recipe.Value("largest") * recipe.peak_mib();
  const double least = most / recipe.Value("spread");
  Job::Blocks live;
  for (int request = 0; request < recipe.Count("requests"); ++request) {
    const double mib = job.random().LogUniform(least, most);
    while (job.live_mib() + mib > recipe.peak_mib()) job.FreeAny(live);
    const auto stream = static_cast<int>(job.random().Below(streams));
    live.push_back(job.Allocate(mib, stream));
  }
}

void Serving(const Recipe& recipe, Job& job) { Serve(recipe, job, 1); }

void ServingOnStreams(const Recipe& recipe, Job& job) {
  Serve(recipe, job, recipe.Count("streams"));
}

// Sequences join and leave a batch, and each one's cache grows in chunks.
void Batching(const Recipe& recipe, Job& job) {
  struct Sequence {
    Job::Block cache;
    int chunks;
  };
  const int longest = recipe.Count("chunks");
  const int width = recipe.Count("sequences");
  LoadWeights(job, recipe.Value("weights") * recipe.peak_mib(), 16);
  const double room = recipe.peak_mib() - job.live_mib();
  const double chunk_mib = 2 * room / (width + 2) / longest;
  std::vector<Sequence> batch(width);
  for (Sequence& sequence : batch) {
    sequence.chunks = 1 + static_cast<int>(job.random().Below(longest));
    sequence.cache = job.Allocate(sequence.chunks * chunk_mib);
  }
  for (int turn = 0; turn < recipe.Count("turns"); ++turn) {
    Sequence& sequence = batch[job.random().Below(width)];
    const double grown = job.live_mib() + (sequence.chunks + 1) * chunk_mib;
    const bool ends = sequence.chunks == longest || grown > recipe.peak_mib();
    sequence.chunks = ends ? 1 : sequence.chunks + 1;
    job.Replace(sequence.cache, sequence.chunks * chunk_mib);
  }
}

// Batches in order of length, so that each is a little unlike the last.
void Sorted(const Recipe& recipe, Job& job, bool rising) {
  const int layers = recipe.Count("layers");
  const int batches = recipe.Count("batches");
  LoadWeights(job, recipe.Value("weights") * recipe.peak_mib(), layers);
  const double room = recipe.peak_mib() - job.live_mib();
  for (int batch = 0; batch < batches; ++batch) {
    const double rank = rising ? batches - 1 - batch : batch;
    const double length = std::pow(recipe.Value("spread"), -rank / batches);
    const double hidden_mib = room * length / 10;
    Job::Block hidden = job.Allocate(hidden_mib);
    for (int layer = 0; layer < layers; ++layer) {
      Job::Blocks scratch = {job.Allocate(3 * hidden_mib),
                             job.Allocate(5 * hidden_mib * length)};
      job.Replace(hidden, hidden_mib);
      job.FreeAll(scratch);
    }
    job.Allocate(recipe.Value("result_mib"));  // Kept to the end.
    job.Free(hidden);
    job.Step();
  }
}

void ShortestFirst(const Recipe& recipe, Job& job) {
  Sorted(recipe, job, /*rising=*/true);
}

void LongestFirst(const Recipe& recipe, Job& job) {
  Sorted(recipe, job, /*rising=*/false);
}

// Models of different shapes take turns on the device, and leave outputs.
void ModelSwaps(const Recipe& recipe, Job& job) {
  struct Model {
    double mib;
    int layers;
    Job::Blocks weights;
  };
  std::vector<Model> models(recipe.Count("models"));
  for (Model& model : models) {
    model.mib = job.random().Uniform(0.25, 0.8) * recipe.peak_mib();
    model.layers = static_cast<int>(job.random().LogUniform(4, 64));
  }
  for (int turn = 0; turn < recipe.Count("turns"); ++turn) {
    Model& model = models[turn % models.size()];
    job.FreeAll(model.weights);
    for (Model& other : models) {
      if (job.live_mib() + 1.2 * model.mib <= recipe.peak_mib()) break;
      job.FreeAll(other.weights);
      if (job.random().Chance(recipe.Value("empties"))) job.EmptyCache();
    }
    model.weights = LoadWeights(job, model.mib, model.layers);
    Job::Block hidden = job.Allocate(model.mib / 20);
    for (int layer = 0; layer < model.layers; ++layer) {
      job.Replace(hidden, model.mib / (10 + 10 * (layer % 3)));
    }
    job.Allocate(recipe.Value("output_mib"));
    job.Free(hidden);
    job.Step();
  }
}

// An engine tries its largest batch, then gives the rest to equal cache layers.
void Engine(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  const double batch_mib = recipe.Value("batch") * recipe.peak_mib();
  const auto run = [&](double mib) {
    Job::Blocks scratch = {job.Allocate(mib / 8), job.Allocate(mib / 2),
                           job.Allocate(mib / 4), job.Allocate(mib / 8)};
    job.FreeAll(scratch);
    job.Step();
  };
  LoadWeights(job, recipe.Value("weights") * recipe.peak_mib(), layers);
  run(batch_mib);
  job.EmptyCache();
  AllocateEqual(job, layers,
                (recipe.peak_mib() - job.live_mib() - batch_mib) / layers);
  for (int batch = 0; batch < 300; ++batch) {
    run(batch_mib * job.random().LogUniform(0.01, 1));
  }
}

}  // namespace

std::vector<Kind> InferenceKinds() {
  const Parameter weights = {"weights", 0.1, 0.8};  // As a share of the peak.
  const Parameter layers = {"layers", 4, 48, true};
  const Parameter prompt = {"prompt", 8, 2048, true};
  const Parameter tokens = {"tokens", 32, 600, true};
  const std::vector<Parameter> serving = {{"largest", 0.01, 0.25},
                                          {"spread", 2, 500},
                                          {"requests", 2000, 6000, true}};
  std::vector<Parameter> streams = serving;
  streams.push_back({"streams", 2, 12, true});
  const std::vector<Parameter> sorted = {weights,
                                         {"layers", 2, 24, true},
                                         {"batches", 20, 200, true},
                                         {"spread", 2, 64},
                                         {"result_mib", 0.01, 2}};
  return {
      {"decoding",
       Decode,
       {weights, layers, prompt, tokens, {"answers", 1, 2, true}}},
      {"beams",
       BeamSearch,
       {weights, layers, prompt, tokens, {"scores_mib", 0.01, 2}}},
      {"serving", Serving, serving},
      {"serving_streams", ServingOnStreams, streams},
      {"batching",
       Batching,
       {weights,
        {"sequences", 8, 256, true},
        {"chunks", 4, 64, true},
        {"turns", 1000, 8000, true}}},
      {"shortest_first", ShortestFirst, sorted},
      {"longest_first", LongestFirst, sorted},
      {"swaps",
       ModelSwaps,
       {{"models", 2, 6, true},
        {"turns", 6, 30, true},
        {"empties", 0.01, 1},
        {"output_mib", 0.1, 8}}},
      {"engine", Engine, {weights, layers, {"batch", 0.01, 0.15}}},
  };
}

}  // namespace blockyard::benchmarks
