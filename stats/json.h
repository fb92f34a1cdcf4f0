#ifndef BLOCKYARD_STATS_JSON_H_
#define BLOCKYARD_STATS_JSON_H_

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "nlohmann/json_fwd.hpp"

namespace blockyard::internal {

// A JSON value to be written:
//
//   Json::Object().Set("bytes", 512).Set("notes", Json::Array(notes)).Dump()
//
// It is a handle on nlohmann's type, which is slow to compile and whose
// destructor allocates, and so aborts if the host is out of memory. Here that
// only ever throws std::bad_alloc.
class Json {
 public:
  Json();  // Null.

  // NOLINTBEGIN(google-explicit-constructor): so that Set takes plain values.
  Json(bool value);
  Json(int64_t value);
  Json(uint64_t value);
  Json(double value);  // Null unless it is finite.
  template <std::integral Integer>
  Json(Integer value)
      : Json(std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>{
            value}) {}
  // A byte that is not UTF-8 becomes the four characters \xNN.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value)
      : Json(value.has_value() ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  static Json Object();
  static Json Array();
  template <typename Items, typename Convert = std::identity>
  static Json Array(const Items& items, Convert convert = {}) {
    Json array = Array();
    for (const auto& item : items) array.Append(convert(item));
    return array;
  }

  // Requires an object. Members keep the order in which they were first set.
  Json& Set(std::string_view key, Json value) &;
  Json&& Set(std::string_view key, Json value) && {
    return std::move(Set(key, std::move(value)));
  }
  // Requires an array.
  void Append(Json value);

  // Indented, and with a line break at the end.
  std::string Dump() const;

 private:
  struct Deleter {
    void operator()(nlohmann::ordered_json* value) const;
  };

  std::unique_ptr<nlohmann::ordered_json, Deleter> value_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_JSON_H_
