#include "api/torch/pool_table.h"

#include <c10/cuda/CUDAException.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "api/pausing/pausing.h"

namespace blockyard::shim {
namespace {

bool IsCapturing(cudaStream_t stream) {
  if (stream == nullptr) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

void PoolTable::Retain(c10::DeviceIndex device, PoolName name,
                       std::shared_ptr<caching::CUDAAllocator> source) {
  const std::lock_guard lock(mutex_);
  AddUser({device, name}, std::move(source)).is_mem_pool = true;
}

void PoolTable::Release(c10::DeviceIndex device, PoolName name) {
  std::shared_ptr<Pool> pool;  // Destroyed outside the lock.
  {
    const std::lock_guard lock(mutex_);
    Entry& entry = At({device, name});
    if (--entry.users > 0) return;
    pool = std::move(entry.pool);
    entries_.erase({device, name});
  }
  ForgetEmptyParts();
  const std::lock_guard lock(names_mutex_);
  for (const auto& [part, its_name] : names_) {
    if (part.first == device && its_name == name) released_.insert(part);
  }
}

int PoolTable::UseCount(c10::DeviceIndex device, PoolName name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find({device, name});
  return found == entries_.end() ? 0 : found->second.users;
}

std::shared_ptr<Pool> PoolTable::Get(c10::DeviceIndex device, PoolName name) {
  const std::lock_guard lock(mutex_);
  return At({device, name}).pool;
}

void PoolTable::BeginRoute(c10::DeviceIndex device, PoolName name,
                           Filter filter) {
  cudaStream_t stream = Introduce(c10::cuda::getCurrentCUDAStream(device));
  // A graph's filter takes only streams in its capture, which has yet to begin.
  // That of a MemPool takes this thread's stream already.
  const bool is_capture = IsCapturing(stream) || !filter(stream);

  std::unique_lock lock(mutex_);
  const Entry entry = AddUser({device, name}, nullptr);
  lock.unlock();
  bool (*const may_register)() = may_register_;
  if (entry.is_mem_pool && entry.pool->is_unused() && may_register != nullptr &&
      may_register())
    entry.pool->PreferSegments();
  if (is_capture) Check(blockyard_capture_begin(nullptr, device));

  lock.lock();
  routes_.push_back({.key = {device, name},
                     .pool = entry.pool,
                     .filter = std::move(filter),
                     .thread = std::this_thread::get_id(),
                     .announced = is_capture});
  route_count_ = routes_.size();
}

void PoolTable::EndRoute(c10::DeviceIndex device, PoolName name) {
  ActiveRoute ended;  // Destroyed outside the lock.
  {
    const std::lock_guard lock(mutex_);
    // Of several routes to one pool, take this thread's newest.
    auto found = routes_.end();
    for (auto route = routes_.begin(); route != routes_.end(); ++route) {
      if (route->key == Key(device, name) &&
          (found == routes_.end() ||
           route->thread == std::this_thread::get_id())) {
        found = route;
      }
    }
    TORCH_CHECK(found != routes_.end(),
                "blockyard: not currently recording to memory pool (",
                name.first, ", ", name.second, ")");
    ended = std::move(*found);
    routes_.erase(found);
    route_count_ = routes_.size();
  }
  if (ended.announced) Check(blockyard_capture_end(nullptr, device));
}

std::shared_ptr<Pool> PoolTable::Route(const Request& request) {
  AnnounceIfCapturing(request.device, request.stream);
  // Filters run under the lock, as what they refer to may die with their route.
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(routes_.rbegin(), routes_.rend(),
                                  [&](const ActiveRoute& route) {
                                    return route.key.first == request.device &&
                                           route.filter(request.stream);
                                  });
  return found == routes_.rend() ? nullptr : found->pool;
}

void PoolTable::AnnounceIfCapturing(c10::DeviceIndex device,
                                    cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  ActiveRoute* newest = nullptr;
  for (ActiveRoute& route : routes_) {
    if (route.key.first != device) continue;
    if (route.announced) return;
    newest = &route;
  }
  if (newest == nullptr || !IsCapturing(stream)) return;
  Check(blockyard_capture_begin(nullptr, device));
  newest->announced = true;
}

void PoolTable::PrepareToRegister(PoolName name) {
  bool has_pages = false;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : entries_) {
      if (key.second == name && entry.is_mem_pool)
        has_pages |= entry.pool->KeepToSegments();
    }
  }
  if (!has_pages) return;
  TORCH_WARN(
      "blockyard: memory pool (", name.first, ", ", name.second,
      ") has tensors on pages, which NCCL before 2.29 registers wrongly. To "
      "register the pool, start the process group before its first use, or set "
      "expandable_segments:False.");
}

void PoolTable::SetSpare(c10::DeviceIndex device, PoolName name, bool spare) {
  const std::lock_guard lock(mutex_);
  At({device, name}).spare = spare;
}

std::vector<std::shared_ptr<Pool>> PoolTable::Spares(c10::DeviceIndex device) {
  std::vector<std::shared_ptr<Pool>> spares;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (key.first == device && entry.spare) spares.push_back(entry.pool);
  }
  return spares;
}

PoolName PoolTable::NameOf(int device, blockyard_pool part) {
  if (part == BLOCKYARD_POOL_DEFAULT) return kNoPool;
  const std::lock_guard lock(names_mutex_);
  const auto found = names_.find({device, part});
  return found == names_.end() ? kNoPool : found->second;
}

std::map<PoolName, std::vector<blockyard_pool>> PoolTable::PartsByName(
    int device) {
  std::map<PoolName, std::vector<blockyard_pool>> parts;
  const std::lock_guard lock(names_mutex_);
  for (const auto& [part, name] : names_) {
    if (part.first == device) parts[name].push_back(part.second);
  }
  return parts;
}

void PoolTable::EmptyCache(c10::DeviceIndex device, PoolName name) {
  if (name == kNoPool) {
    Check(blockyard_empty_cache(device));
  } else {
    const std::vector<blockyard_pool> parts = PartsByName(device)[name];
    for (const blockyard_pool part : parts)
      Check(blockyard_pool_empty_cache(nullptr, device, part));
  }
  ForgetEmptyParts();
}

PoolTable::Entry& PoolTable::AddUser(
    const Key& key, std::shared_ptr<caching::CUDAAllocator> source) {
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    auto pool = std::make_shared<Pool>(
        key.first, std::move(source), [this, key](blockyard_pool part) {
          const std::lock_guard lock(names_mutex_);
          names_[{key.first, part}] = key.second;
        });
    found = entries_.emplace(key, Entry{.pool = std::move(pool)}).first;
  }
  ++found->second.users;
  return found->second;
}

PoolTable::Entry& PoolTable::At(const Key& key) {
  const auto found = entries_.find(key);
  TORCH_CHECK(found != entries_.end(), "blockyard: device ", int{key.first},
              " has no memory pool (", key.second.first, ", ",
              key.second.second, ")");
  return found->second;
}

void PoolTable::ForgetEmptyParts() {
  const std::lock_guard lock(names_mutex_);
  std::erase_if(released_, [this](const Part& part) {
    uint64_t bytes = 0;
    // These fail only in a forked child, which has no memory.
    blockyard_pool_stat(nullptr, part.first, part.second,
                        "reserved_bytes.all.current", &bytes);
    bool is_paused = false;
    blockyard_internal_is_paused(part.first, part.second, &is_paused);
    if (bytes > 0 || is_paused) return false;
    names_.erase(part);
    return true;
  });
}

}  // namespace blockyard::shim
