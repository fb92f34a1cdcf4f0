#include "api/torch/settings.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <locale>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "api/core/failures.h"
#include "api/torch/core.h"
#include "api/torch/host_allocator.h"

namespace blockyard::shim {
namespace {

// Unless this is 0, NCCL registers the buffers that it meets in a capture.
// Before 2.29 it takes the first page of such a buffer for all of it.
constexpr const char* kNcclGraphRegister = "NCCL_GRAPH_REGISTER";

thread_local bool pytorch_is_parsing = false;

template <typename Parse>
void LetPyTorchParse(const Parse& parse) {
  const bool before = std::exchange(pytorch_is_parsing, true);
  const auto restore =
      c10::make_scope_exit([=] { pytorch_is_parsing = before; });
  parse();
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

// The keys and values of "key:value,key:[a:b,c:d]", without white space.
std::vector<std::pair<std::string, std::string>> SplitSettings(
    std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  std::vector<std::pair<std::string, std::string>> settings;
  for (size_t begin = 0; begin < text.size();) {
    const size_t colon = text.find(':', begin);
    if (colon == std::string::npos) break;
    const size_t last = text[colon + 1] == '[' ? text.find(']', colon) : colon;
    const size_t end = std::min(text.find(',', last), text.size());
    begin = text.find_first_not_of(',', begin);
    settings.emplace_back(text.substr(begin, colon - begin),
                          text.substr(colon + 1, end - colon - 1));
    begin = end + 1;
  }
  return settings;
}

bool IsInBlockyardConf(const std::string& key) {
  return std::ranges::any_of(
      SplitSettings(c10::utils::get_env("BLOCKYARD_CONF").value_or("")),
      [&](const auto& setting) { return setting.first == key; });
}

std::string AsShare(double fraction) {
  std::ostringstream share;
  share.imbue(std::locale::classic());
  share << std::fixed << std::setprecision(12) << fraction * 100 << '%';
  return share.str();
}

// PyTorch takes sizes that blockyard's option does not.
std::optional<std::string> AsMaxSplitSize(size_t bytes) {
  constexpr size_t kLeast = size_t{20} << 20;
  constexpr size_t kMoreThanAnyDevice = size_t{1} << 50;
  if (bytes >= kMoreThanAnyDevice) return std::nullopt;
  return std::to_string(std::max(bytes, kLeast));
}

// Whether `key` has asked for a way to pin memory that only PyTorch has.
bool NeedsOwnPinning(const std::string& key, const release::Config& config) {
  return (key == "pinned_use_cuda_host_register" &&
          config.pins_by_registering) ||
         (key == "pinned_reserve_segment_size_mb" &&
          config.reserves_pinned_segment) ||
         (key == "pinned_max_cached_size_mb" &&
          config.limits_cached_pinned_size);
}

// These tune how PyTorch cuts its own segments. docs/pytorch.md has all keys.
bool IsAboutOwnSizes(const std::string& key) {
  return key == "roundup_power2_divisions" ||
         key == "max_non_split_rounding_mb" || key == "large_segment_size_mb";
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

// A fraction loses digits on its way through an option's text.
bool IsNear(uint64_t limit, double bytes) {
  return std::abs(static_cast<double>(limit) - bytes) <= bytes * 1e-6;
}

void Cap(int device, double fraction) {
  const auto limit = static_cast<size_t>(fraction * TotalBytes(device));
  Check(blockyard_set_limit(nullptr, device, fraction == 1 ? SIZE_MAX : limit));
}

}  // namespace

void Settings::Attach() {
  if (!IsInBlockyardConf("handover")) Configure("handover:all_streams");
  release::HookSettings(
      [this](const std::string& text, const std::function<void()>& parse) {
        LetPyTorchParse(parse);
        ReadEnvironment();
        Apply(text);
      });
}

bool Settings::is_pytorch_parsing() { return pytorch_is_parsing; }

release::Config Settings::OfPyTorch() {
  release::Config config;
  LetPyTorchParse([&] { config = release::ReadConfig(); });
  return config;
}

void Settings::ReadEnvironment() {
  std::call_once(environment_read_, [this] {
    // NCCL then registers every range once, and forgets only whole segments.
    if (NcclRegistersAllTensors()) {
      TORCH_CHECK(Option("backing") != "pages",
                  "blockyard: TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK "
                  "needs segments, but the backing option asks for pages");
      const std::lock_guard lock(mutex_);
      nccl_registers_all_ = true;
    }
    if (c10::utils::get_env(kNcclGraphRegister).value_or("0") != "0")
      PreferSegments();
    Apply(release::SettingsInEnvironment());
  });
}

bool Settings::PreferSegments() {
  const std::lock_guard lock(mutex_);
  prefers_segments_ = true;
  UpdateBacking();
  return !chose_pages_.has_value() && Option("backing").empty();
}

void Settings::SetMemoryFraction(double fraction, int device) {
  CheckFraction(fraction);
  const std::lock_guard lock(mutex_);
  Cap(device, fraction);
  fractions_[device] = {fraction, LimitOf(device)};
  UpdateBacking();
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

void Settings::NameLimit(int device) {
  if (device == BLOCKYARD_HOST) return;
  const uint64_t limit = LimitOf(device);
  const std::lock_guard lock(mutex_);
  const auto set = fractions_.find(device);
  const char* name = nullptr;
  if (set != fractions_.end() && set->second.limit == limit) {
    name = "torch.cuda.set_per_process_memory_fraction";
  } else if (Option("limit") == common_limit_ &&
             IsNear(limit, common_fraction_ * TotalBytes(device))) {
    name = "per_process_memory_fraction in PyTorch's allocator settings";
  }
  if (name != nullptr)
    Check(blockyard_internal_name_limit(device, limit, name));
}

void Settings::Apply(const std::string& text) {
  // PyTorch has worked out what a text means, as for the keys that it omits.
  const release::Config config = OfPyTorch();
  std::vector<std::pair<std::string, std::string>> ignored;
  {
    const std::lock_guard lock(mutex_);
    Override("max_split_size", AsMaxSplitSize(config.max_split_size), "none");
    Override("reuse_in_capture", config.reuses_in_capture
                                     ? std::optional<std::string>("true")
                                     : std::nullopt);
    collects_garbage_ = config.garbage_collection_threshold > 0;
    Override("trim_threshold",
             collects_garbage_
                 ? std::optional(AsShare(config.garbage_collection_threshold))
                 : std::nullopt);
    for (const auto& [key, value] : SplitSettings(text)) {
      std::string reason = ApplyKey(key, value, config);
      if (!reason.empty() && ignored_.insert(key).second)
        ignored.emplace_back(key, std::move(reason));
    }
    UpdateBacking();
  }
  if (uses_pages_)
    c10::utils::set_env(kNcclGraphRegister, "0", /*overwrite=*/false);
  for (const auto& [key, reason] : ignored) {
    TORCH_WARN("blockyard: the allocator setting ", key, " has no effect ",
               reason);
  }
}

std::string Settings::ApplyKey(const std::string& key, const std::string& value,
                               const release::Config& config) {
  if (key == "expandable_segments") return ChooseBacking(value == "True");
  if (key == "per_process_memory_fraction") SetCommonFraction(std::stod(value));
  if (NeedsOwnPinning(key, config) && !YieldPinnedMemory())
    return "once blockyard has begun to serve pinned memory";
  if (IsAboutOwnSizes(key) || (key == "backend" && value != "native"))
    return "under blockyard";
  return "";
}

std::string Settings::ChooseBacking(bool pages) {
  chose_pages_ = pages;
  const std::string fixed = Option("backing");
  if (!fixed.empty() && pages != (fixed == "pages"))
    return "while the backing option is " + fixed;
  return pages && nccl_registers_all_ ? "while NCCL registers all tensors" : "";
}

void Settings::UpdateBacking() {
  // PyTorch collects garbage when no cached segment fits a request. Pages merge
  // and so nearly always fit, which would keep the cache from ever shrinking.
  const bool has_cap =
      common_fraction_ < 1 ||
      std::ranges::any_of(
          fractions_, [](auto& set) { return set.second.value < 1; });
  const bool spills = !Option("spill").empty();
  const bool pages_suit =
      !prefers_segments_ && (spills || !(collects_garbage_ && has_cap));
  const std::string fixed = Option("backing");
  uses_pages_ = fixed.empty()
                    ? !nccl_registers_all_ && chose_pages_.value_or(pages_suit)
                    : fixed == "pages";
  default_pool_ = uses_pages_ || !fixed.empty() ? BLOCKYARD_POOL_DEFAULT
                                                : BLOCKYARD_POOL_LEGACY;
  if (spills && !uses_pages_) {
    TORCH_WARN_ONCE(
        "blockyard: tensors cannot spill, as this program's settings put them "
        "in segments");
  }
}

void Settings::SetCommonFraction(double fraction) {
  CheckFraction(fraction);
  Configure("limit:" + AsShare(fraction));
  // An option that keeps its value would leave their own caps in place.
  for (const auto& [device, unused] : fractions_) Cap(device, fraction);
  fractions_.clear();
  common_fraction_ = fraction;
  common_limit_ = Option("limit");
}

void Settings::Override(const char* key,
                        const std::optional<std::string>& value,
                        const char* fallback) {
  const std::string prefix = std::string(key) + ":";
  if (value.has_value()) {
    overridden_.try_emplace(key, Option(key));
    Configure(prefix + *value);
  } else if (const auto before = overridden_.extract(key)) {
    Configure(prefix + (before.mapped().empty() ? fallback : before.mapped()));
  }
}

}  // namespace blockyard::shim
