#include "api/torch/settings.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <locale>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "api/torch/core.h"

namespace blockyard::shim {
namespace {

thread_local bool pytorch_is_parsing = false;

template <typename Parse>
void LetPyTorchParse(const Parse& parse) {
  const bool before = std::exchange(pytorch_is_parsing, true);
  const auto restore =
      c10::make_scope_exit([=] { pytorch_is_parsing = before; });
  parse();
}

// The older name wins, as it does in PyTorch.
std::string SettingsInEnvironment() {
  return c10::utils::get_env("PYTORCH_CUDA_ALLOC_CONF")
      .value_or(c10::utils::get_env("PYTORCH_ALLOC_CONF").value_or(""));
}

bool NcclRegistersAllTensors() {
  for (const char* name : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
                           "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
    // PyTorch takes 1, y, yes, t and true, in either case.
    if (c10::utils::get_env(name).value_or("").find_first_of("1yYtT") == 0) {
      return true;
    }
  }
  return false;
}

bool Mentions(const std::string& options, std::string_view key) {
  const c10::CachingAllocator::ConfigTokenizer words(options);
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i] == key && words[i + 1] == ":") return true;
  }
  return false;
}

void CheckFraction(double fraction) {
  TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1,
                    "the memory fraction must be from 0 to 1, not ", fraction);
}

double TotalBytes(int device) {
  size_t total = 0;
  Check(blockyard_memory_info(nullptr, device, nullptr, &total));
  return static_cast<double>(total);
}

// UINT64_MAX if there is none.
uint64_t LimitOf(int device) {
  return Stat(device, "has_limit") != 0 ? Stat(device, "limit_bytes")
                                        : UINT64_MAX;
}

void Cap(int device, double fraction) {
  const auto limit = static_cast<size_t>(fraction * TotalBytes(device));
  Check(blockyard_set_limit(nullptr, device, fraction == 1 ? SIZE_MAX : limit));
}

}  // namespace

void Settings::Attach() {
  if (!Mentions(c10::utils::get_env("BLOCKYARD_CONF").value_or(""),
                "handover")) {
    Configure("handover:all_streams");
  }
  auto& hook =
      c10::CachingAllocator::AcceleratorAllocatorConfig::getConfigParserHook();
  hook = [this, before = hook](const std::string& text) {
    if (before) LetPyTorchParse([&] { before(text); });
    ReadEnvironment();
    Apply(text);
  };
}

bool Settings::is_pytorch_parsing() { return pytorch_is_parsing; }

void Settings::ReadEnvironment() {
  LetPyTorchParse([] { caching::CUDAAllocatorConfig::instance(); });
  std::call_once(environment_read_, [this] {
    // NCCL then registers every range once, and forgets only whole segments.
    if (NcclRegistersAllTensors()) {
      TORCH_CHECK(Option("backing") != "pages",
                  "blockyard: TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK "
                  "needs segments, but the backing option asks for pages");
      nccl_registers_all_ = true;
      ChooseBacking(/*pages=*/false);
    }
    Apply(SettingsInEnvironment());
  });
}

bool Settings::PreferSegments() {
  ReadEnvironment();
  if (backing_chosen_ || !Option("backing").empty()) return false;
  default_pool_ = BLOCKYARD_POOL_LEGACY;
  return true;
}

void Settings::SetMemoryFraction(double fraction, int device) {
  CheckFraction(fraction);
  const std::lock_guard lock(mutex_);
  Cap(device, fraction);
  fractions_[device] = {fraction, LimitOf(device)};
}

double Settings::MemoryFraction(int device) {
  const double total = TotalBytes(device);
  const uint64_t limit = LimitOf(device);
  const std::lock_guard lock(mutex_);
  // Gives back exactly what was set, as long as it is in force.
  const auto set = fractions_.find(device);
  if (set != fractions_.end() && set->second.limit == limit) {
    return set->second.value;
  }
  if (Option("limit") == common_limit_) return common_fraction_;
  return std::min(1.0, static_cast<double>(limit) / total);
}

void Settings::SetCommonFraction(double fraction) {
  CheckFraction(fraction);
  std::ostringstream option;
  option.imbue(std::locale::classic());
  option << "limit:" << std::fixed << std::setprecision(12) << fraction * 100
         << '%';
  const std::lock_guard lock(mutex_);
  Configure(option.str());
  // An option that keeps its value would leave their own caps in place.
  for (const auto& [device, unused] : fractions_) Cap(device, fraction);
  fractions_.clear();
  common_fraction_ = fraction;
  common_limit_ = Option("limit");
}

void Settings::Apply(const std::string& text) {
  const c10::CachingAllocator::ConfigTokenizer words(text);
  // Each setting is a key, a colon, a value and a comma.
  for (size_t i = 0; i + 2 < words.size(); i = words.skipKey(i) + 2) {
    const std::string& key = words[i];
    const size_t value = i + 2;
    if (key == "expandable_segments") {
      ChooseBacking(words.toBool(value));
    } else if (key == "max_split_size_mb") {
      Configure("max_split_size:" + words[value] + "MiB");
    } else if (key == "per_process_memory_fraction") {
      SetCommonFraction(words.toDouble(value));
    } else if (key != "backend" || words[value] != "native") {
      Ignore(key, "under blockyard");
    }
  }
}

void Settings::ChooseBacking(bool pages) {
  backing_chosen_ = true;
  const std::string fixed = Option("backing");
  if (!fixed.empty()) {
    if (pages != (fixed == "pages")) {
      Ignore("expandable_segments", "while the backing option is " + fixed);
    }
  } else if (pages && nccl_registers_all_) {
    Ignore("expandable_segments", "while NCCL registers all tensors");
  } else {
    default_pool_ = pages ? BLOCKYARD_POOL_DEFAULT : BLOCKYARD_POOL_LEGACY;
  }
}

void Settings::Ignore(const std::string& key, const std::string& reason) {
  if (const std::lock_guard lock(mutex_); !ignored_.insert(key).second) return;
  TORCH_WARN("blockyard: the allocator setting ", key, " has no effect ",
             reason);
}

}  // namespace blockyard::shim
