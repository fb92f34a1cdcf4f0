#ifndef BLOCKYARD_STATS_CONVERTER_H_
#define BLOCKYARD_STATS_CONVERTER_H_

#include <iconv.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace blockyard::internal {

// Converts text between two encodings, with the C library's iconv.
class Converter {
 public:
  Converter(const char* from, const char* to);
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter();

  // False if the system lacks an encoding. Convert then takes nothing.
  bool is_open() const;

  // Appends to `converted` up to the first character of `text` that is invalid
  // or cut short. Returns how many bytes of `text` it took.
  size_t Convert(std::string_view text, std::string& converted);

 private:
  iconv_t descriptor_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_CONVERTER_H_
