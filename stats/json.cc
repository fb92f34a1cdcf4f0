#include "stats/json.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "nlohmann/json.hpp"
#include "stats/escape.h"

namespace blockyard::internal {
namespace {

using Value = nlohmann::ordered_json;

// Empties `value` from the leaves up, since only the destructor of an array or
// object that still has items allocates.
void Empty(Value& value) {
  if (!value.is_structured()) return;
  for (Value& item : value) Empty(item);
  value.clear();
}

// Left to grow by itself, an object would copy its values and destroy the old.
void MakeRoomForOne(Value::object_t& members) {
  if (members.size() < members.capacity()) return;
  Value::object_t larger;
  larger.reserve(2 * members.size() + 8);
  for (const auto& member : members) larger.emplace_back(member.first, nullptr);
  auto target = larger.begin();
  for (auto& member : members) (target++)->second.swap(member.second);
  members.swap(larger);
}

}  // namespace

Json::Json() : value_(new Value()) {}
Json::Json(bool value) : value_(new Value(value)) {}
Json::Json(int64_t value) : value_(new Value(value)) {}
Json::Json(uint64_t value) : value_(new Value(value)) {}
Json::Json(double value) : value_(new Value(value)) {}
Json::Json(std::string_view text)
    : value_(new Value(EscapeInvalidUtf8(text))) {}

Json Json::Object() {
  Json json;
  *json.value_ = Value(Value::value_t::object);
  return json;
}

Json Json::Array() {
  Json json;
  *json.value_ = Value(Value::value_t::array);
  return json;
}

Json& Json::Set(std::string_view key, Json value) & {
  auto& members = value_->get_ref<Value::object_t&>();
  MakeRoomForOne(members);
  members[EscapeInvalidUtf8(key)].swap(*value.value_);
  return *this;
}

void Json::Append(Json value) {
  value_->get_ref<Value::array_t&>().emplace_back().swap(*value.value_);
}

std::string Json::Dump() const { return value_->dump(1) + '\n'; }

void Json::Deleter::operator()(Value* value) const {
  Empty(*value);
  delete value;
}

}  // namespace blockyard::internal
