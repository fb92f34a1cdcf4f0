#include "driver/simulated/physical_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "driver/simulated/simulated_types.h"

namespace blockyard::internal::simulated {
namespace {

constexpr size_t kWord = sizeof(uint32_t);
constexpr size_t kBufferBytes = 256 * kKiB;

// As large as the process may make a file. Under `ulimit -f`, the memory beyond
// its end can be allocated, but cannot have contents.
size_t LargestFileBytes() {
  rlimit limit = {};
  getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<size_t>(limit.rlim_cur, size_t{1} << 62);
}

// The bytes that a stamp of `word` leaves in `range`.
void Expand(uint32_t word, Range range, char* to) {
  const char* const bytes = reinterpret_cast<const char*>(&word);
  size_t done = std::min(kWord, range.bytes);
  for (size_t i = 0; i < done; ++i) to[i] = bytes[(range.begin + i) % kWord];
  for (; done < range.bytes; done *= 2) {
    std::memcpy(to + done, to, std::min(done, range.bytes - done));
  }
}

Range After(Range range, size_t bytes) {
  return {range.begin + bytes, range.bytes - bytes};
}

}  // namespace

absl::StatusOr<Range> PhysicalMemory::Allocate(size_t bytes) {
  if (file_ == nullptr) {
    BLOCKYARD_ASSIGN_OR_RETURN(file_, MemoryFile::Create(LargestFileBytes()));
  }
  return TakeAddresses(bytes);
}

void PhysicalMemory::Free(Range allocation) {
  stamps_.Erase(allocation);
  if (shared_files_.erase(allocation.begin) == 0) {
    file_->Punch(
        {allocation.begin - kFirstDeviceAddress,
         RoundUp(allocation.bytes, SimulatedOptions::kPageGranularity)});
  }
}

absl::Status PhysicalMemory::MapAt(Address address, Range allocation) const {
  const Place place = Locate(allocation);
  return place.file->MapAt(address, place.range);
}

absl::Status PhysicalMemory::MakeShareable(Range allocation) {
  if (Locate(allocation).shared) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(std::unique_ptr<MemoryFile> file,
                             MemoryFile::Create(allocation.bytes));
  const Address staging = TakeAddresses(allocation.bytes).begin;
  shared_files_[staging] = std::move(file);
  const absl::Status copied = Copy(staging, allocation);
  file = std::move(shared_files_.extract(staging).mapped());
  BLOCKYARD_RETURN_IF_ERROR(copied);
  Free(allocation);
  shared_files_[allocation.begin] = std::move(file);
  return absl::OkStatus();
}

absl::StatusOr<int> PhysicalMemory::Export(Range allocation) const {
  return Locate(allocation).file->Share();
}

absl::StatusOr<Range> PhysicalMemory::Import(int fd) {
  BLOCKYARD_ASSIGN_OR_RETURN(std::unique_ptr<MemoryFile> file,
                             MemoryFile::Open(fd));
  for (const auto& [address, known] : shared_files_) {
    if (known->identity() == file->identity()) {
      return Range{address, known->bytes()};
    }
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Range allocation, Allocate(file->bytes()));
  shared_files_[allocation.begin] = std::move(file);
  return allocation;
}

absl::Status PhysicalMemory::Fill(Range range, uint8_t value) {
  return WritePattern(range, value * 0x01010101U);
}

absl::Status PhysicalMemory::Stamp(Range range, uint32_t word) {
  // The CPU and other processes read those bytes without asking.
  if (OnHost(range.begin) || Locate(range).shared) {
    return WritePattern(range, word);
  }
  stamps_.Assign(range, word);
  return absl::OkStatus();
}

absl::Status PhysicalMemory::Copy(Address to, Range from) {
  if (OnHost(to)) return Read(from, static_cast<char*>(ToPointer(to)));
  if (OnHost(from.begin)) {
    return Write({to, from.bytes}, static_cast<char*>(ToPointer(from.begin)));
  }
  std::vector<char> buffer;
  while (from.bytes > 0) {
    const Run run = FirstRun(from);
    Range target = {to, run.range.bytes};
    if (run.word == 0U) {
      BLOCKYARD_RETURN_IF_ERROR(Fill(target, 0));
    } else if (run.word.has_value() && to % kWord == from.begin % kWord) {
      BLOCKYARD_RETURN_IF_ERROR(Stamp(target, *run.word));
    } else {
      target.bytes = std::min(target.bytes, kBufferBytes);
      buffer.resize(target.bytes);
      BLOCKYARD_RETURN_IF_ERROR(
          Read({from.begin, target.bytes}, buffer.data()));
      BLOCKYARD_RETURN_IF_ERROR(Write(target, buffer.data()));
    }
    to = target.end();
    from = After(from, target.bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> PhysicalMemory::CountWrongWords(Range range,
                                                         uint32_t word) const {
  uint64_t wrong = 0;
  std::vector<uint32_t> buffer;
  while (range.bytes > 0) {
    const Run run = FirstRun(range);
    size_t words = run.range.bytes / kWord;
    if (run.word.has_value() && words > 0) {
      if (*run.word != word) wrong += words;
    } else {
      // At least one word, which may be made of several runs.
      words = std::clamp<size_t>(words, 1, kBufferBytes / kWord);
      buffer.resize(words);
      BLOCKYARD_RETURN_IF_ERROR(Read({range.begin, words * kWord},
                                     reinterpret_cast<char*>(buffer.data())));
      wrong += words - static_cast<size_t>(std::ranges::count(buffer, word));
    }
    range = After(range, words * kWord);
  }
  return wrong;
}

Range PhysicalMemory::TakeAddresses(size_t bytes) {
  const Range range = {next_address_, bytes};
  next_address_ += RoundUp(bytes, SimulatedOptions::kPageGranularity);
  return range;
}

PhysicalMemory::Place PhysicalMemory::Locate(Range range) const {
  if (const auto next = shared_files_.upper_bound(range.begin);
      next != shared_files_.begin()) {
    const auto& [begin, file] = *std::prev(next);
    if (range.begin - begin < file->bytes()) {
      return {file.get(), {range.begin - begin, range.bytes}, true};
    }
  }
  return {file_.get(), {range.begin - kFirstDeviceAddress, range.bytes}, false};
}

PhysicalMemory::Run PhysicalMemory::FirstRun(Range range) const {
  if (OnHost(range.begin)) return {range, std::nullopt};
  if (const auto stamp = stamps_.First(range)) {
    if (stamp->first.begin == range.begin) return {stamp->first, stamp->second};
    range.bytes = stamp->first.begin - range.begin;
  }
  const Place place = Locate(range);
  if (const size_t hole = place.file->LeadingHole(place.range); hole > 0) {
    return {{range.begin, hole}, 0};
  }
  return {{range.begin, std::min(range.bytes, kBufferBytes)}, std::nullopt};
}

absl::Status PhysicalMemory::Read(Range range, char* to) const {
  if (OnHost(range.begin)) {
    std::memmove(to, ToPointer(range.begin), range.bytes);
    return absl::OkStatus();
  }
  while (range.bytes > 0) {
    const Run run = FirstRun(range);
    if (run.word.has_value()) {
      Expand(*run.word, run.range, to);
    } else {
      const Place place = Locate(run.range);
      BLOCKYARD_RETURN_IF_ERROR(place.file->Read(place.range, to));
    }
    to += run.range.bytes;
    range = After(range, run.range.bytes);
  }
  return absl::OkStatus();
}

absl::Status PhysicalMemory::Write(Range range, const char* from) {
  stamps_.Erase(range);
  const Place place = Locate(range);
  return place.file->Write(place.range, from);
}

absl::Status PhysicalMemory::WritePattern(Range range, uint32_t word) {
  if (OnHost(range.begin)) {
    Expand(word, range, static_cast<char*>(ToPointer(range.begin)));
    return absl::OkStatus();
  }
  if (const Place place = Locate(range);
      word == 0 && place.file->Punch(place.range)) {
    stamps_.Erase(range);
    return absl::OkStatus();
  }
  std::vector<char> buffer(std::min(range.bytes, kBufferBytes));
  Expand(word, {range.begin, buffer.size()}, buffer.data());
  while (range.bytes > 0) {
    const size_t bytes = std::min(range.bytes, buffer.size());
    BLOCKYARD_RETURN_IF_ERROR(Write({range.begin, bytes}, buffer.data()));
    range = After(range, bytes);
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal::simulated
