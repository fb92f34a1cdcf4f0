// Generated workloads of training jobs.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "benchmarks/workloads/job.h"
#include "benchmarks/workloads/recipe.h"

namespace blockyard::benchmarks {
namespace {

// A chain of layers under Adam. Each vector has one size for each layer.
class Network {
 public:
  Network(Job& job, const std::vector<double>& weight_mib)
      : job_(job), weight_mib_(weight_mib) {
    for (const double mib : weight_mib) job.Allocate(mib);
  }

  void Train(const std::vector<double>& activation_mib) {
    Job::Blocks saved;
    for (const double mib : activation_mib) {
      const Job::Block scratch = job_.Allocate(mib);
      saved.push_back(job_.Allocate(mib));
      job_.Free(scratch);
    }
    const Job::Block loss = job_.Allocate(0);
    Job::Blocks gradients;
    Job::Block flowing = job_.Allocate(activation_mib.back());
    for (size_t layer = saved.size(); layer-- > 0;) {
      gradients.push_back(job_.Allocate(weight_mib_[layer]));
      job_.Replace(flowing, activation_mib[layer]);
      job_.Free(saved[layer]);
    }
    job_.Free(flowing);
    Update();
    job_.FreeAll(gradients);
    job_.Free(loss);
    job_.Step();
  }

 private:
  // The optimizer makes its state in the first step, among that step's holes.
  void Update() {
    for (const double mib : weight_mib_) {
      if (!has_state_) {
        job_.Allocate(mib);
        job_.Allocate(mib);
      }
      job_.Free(job_.Allocate(mib));
    }
    has_state_ = true;
  }

  Job& job_;
  const std::vector<double> weight_mib_;
  bool has_state_ = false;
};

std::vector<double> Scale(std::vector<double> sizes, double factor) {
  for (double& size : sizes) size *= factor;
  return sizes;
}

std::vector<double> ScaleToSum(const std::vector<double>& sizes, double sum) {
  return Scale(sizes, sum / std::accumulate(sizes.begin(), sizes.end(), 0.0));
}

// `count` sizes that repeat a few random ones, as a model repeats its block.
std::vector<double> Repeating(Job& job, int count, double spread) {
  constexpr int kPeriod = 6;
  std::vector<double> sizes(count);
  for (int i = 0; i < count; ++i) {
    sizes[i] =
        i < kPeriod ? job.random().LogUniform(1, spread) : sizes[i - kPeriod];
  }
  return sizes;
}

// A weight comes with two moments, and later a gradient.
double WeightMib(const Recipe& recipe) {
  return recipe.Value("state") * recipe.peak_mib() / 3;
}

double ActivationMib(const Recipe& recipe) {
  return (1 - recipe.Value("state")) * recipe.peak_mib() * 0.9;
}

// Each batch is padded to its own longest sequence.
void Training(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  Network network(job,
                  ScaleToSum(Repeating(job, layers, 4), WeightMib(recipe)));
  const std::vector<double> longest =
      ScaleToSum(Repeating(job, layers, 8), ActivationMib(recipe));
  for (int step = 0; step < recipe.Count("steps"); ++step) {
    network.Train(
        Scale(longest, job.random().Uniform(recipe.Value("shortest"), 1)));
  }
}

// Thousands of tensors of a few MiB, the same in every step.
void SmallTensors(const Recipe& recipe, Job& job) {
  const double unit = std::exp2(std::round(std::log2(recipe.Value("mib"))));
  const auto layers =
      static_cast<int>(std::min(ActivationMib(recipe) / (2 * unit), 2500.0));
  std::vector<double> activations = Repeating(job, layers, 4);
  for (double& mib : activations) mib = unit * std::round(mib);
  Network network(job,
                  ScaleToSum(Repeating(job, layers, 4), WeightMib(recipe)));
  for (int step = 0; step < 3; ++step) network.Train(activations);
}

// Images grow from stage to stage, and layers shrink with depth.
void Resizing(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  const int stages = recipe.Count("stages");
  std::vector<double> weights(layers);
  std::vector<double> activations(layers);
  for (int layer = 0; layer < layers; ++layer) {
    const int depth = 4 * layer / layers;
    weights[layer] = std::exp2(2 * depth);
    activations[layer] = std::exp2(-depth);
  }
  Network network(job, ScaleToSum(weights, WeightMib(recipe)));
  for (int stage = 1; stage <= stages; ++stage) {
    const double mib = ActivationMib(recipe) * stage / stages;
    // The search for each convolution's algorithm tries a large workspace.
    job.Free(job.Allocate(recipe.Value("workspace") * mib));
    for (int step = 0; step < 3; ++step) {
      network.Train(ScaleToSum(activations, mib));
    }
  }
}

// A router shares out each batch anew, so only the sum of the sizes repeats.
void Experts(const Recipe& recipe, Job& job) {
  std::vector<double> shares(recipe.Count("experts"), 1);
  Network network(job, ScaleToSum(shares, WeightMib(recipe)));
  for (int step = 0; step < recipe.Count("steps"); ++step) {
    for (double& share : shares) {
      share = job.random().LogUniform(1, recipe.Value("imbalance"));
    }
    network.Train(ScaleToSum(shares, ActivationMib(recipe)));
  }
}

// Weights are gathered on one side stream and gradients reduced on another.
void Sharded(const Recipe& recipe, Job& job) {
  constexpr int kGather = 1;
  constexpr int kReduce = 2;
  const int layers = recipe.Count("layers");
  const double whole_mib = recipe.Value("layer") * recipe.peak_mib();
  const double room = recipe.peak_mib() - 3 * whole_mib;
  const double shard_mib = recipe.Value("state") * room / layers;
  for (int layer = 0; layer < layers; ++layer) job.Allocate(shard_mib);
  const auto gather = [&] {
    const Job::Block weights = job.Allocate(whole_mib, kGather);
    job.Record(weights, 0);
    return weights;
  };
  for (int step = 0; step < recipe.Count("steps"); ++step) {
    const double saved_mib = (room / layers - shard_mib) *
                             job.random().Uniform(recipe.Value("shortest"), 1);
    Job::Blocks saved;
    Job::Block weights = gather();
    for (int turn = 0; turn < 2 * layers; ++turn) {
      const Job::Block next = gather();
      if (turn < layers) {
        saved.push_back(job.Allocate(saved_mib));
      } else {
        const Job::Block gradient = job.Allocate(whole_mib);
        job.Record(gradient, kReduce);
        job.Free(saved[2 * layers - 1 - turn]);
        job.Free(job.Allocate(shard_mib / 4, kReduce));
        job.Free(gradient);
      }
      job.Free(weights);
      weights = next;
    }
    job.Free(weights);
    job.Step();
  }
}

// Reinforcement learning: a cache grows token by token, then training follows.
void Rollouts(const Recipe& recipe, Job& job) {
  const int layers = recipe.Count("layers");
  const int tokens = recipe.Count("tokens");
  Network network(job,
                  ScaleToSum(Repeating(job, layers, 4), WeightMib(recipe)));
  const std::vector<double> activations = Repeating(job, layers, 8);
  const double token_mib = ActivationMib(recipe) / layers / tokens;
  for (int round = 0; round < recipe.Count("rounds"); ++round) {
    const double share = job.random().Uniform(0.6, 1);
    Job::Blocks cache(layers);
    for (Job::Block& tensor : cache) tensor = job.Allocate(token_mib);
    for (int length = 2; length < share * tokens; ++length) {
      for (Job::Block& tensor : cache) job.Replace(tensor, length * token_mib);
    }
    job.FreeAll(cache);
    network.Train(ScaleToSum(activations, share * ActivationMib(recipe)));
  }
}

}  // namespace

std::vector<Kind> TrainingKinds() {
  const Parameter state = {"state", 0.1, 0.7};  // As a share of the peak.
  const Parameter layers = {"layers", 24, 200, true};
  const Parameter steps = {"steps", 4, 24, true};
  const Parameter shortest = {"shortest", 0.2, 1};
  return {
      {"training", Training, {state, layers, steps, shortest}},
      {"small_tensors", SmallTensors, {state, {"mib", 0.25, 8}}},
      {"resizing",
       Resizing,
       {state, layers, {"stages", 2, 8, true}, {"workspace", 0.05, 1}}},
      {"experts",
       Experts,
       {state, steps, {"experts", 32, 256, true}, {"imbalance", 1.2, 20}}},
      {"sharded",
       Sharded,
       {state, steps, shortest, {"layers", 8, 64, true}, {"layer", 0.01, 0.1}}},
      {"rollouts",
       Rollouts,
       {state,
        {"layers", 24, 48, true},
        {"tokens", 16, 64, true},
        {"rounds", 2, 5, true}}},
  };
}

}  // namespace blockyard::benchmarks
