#include "stats/converter.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace blockyard::internal {

Converter::Converter(const char* from, const char* to)
    : descriptor_(iconv_open(to, from)) {}

Converter::~Converter() {
  if (is_open()) iconv_close(descriptor_);
}

bool Converter::is_open() const {
  return reinterpret_cast<intptr_t>(descriptor_) != -1;
}

size_t Converter::Convert(std::string_view text, std::string& converted) {
  char* in = const_cast<char*>(text.data());  // iconv only reads it.
  size_t in_left = text.size();
  std::array<char, 16384> buffer;
  for (bool more = is_open() && in_left > 0; more;) {
    char* out = buffer.data();
    size_t out_left = buffer.size();
    more = iconv(descriptor_, &in, &in_left, &out, &out_left) == SIZE_MAX &&
           errno == E2BIG;
    converted.append(buffer.data(), out);
  }
  return text.size() - in_left;
}

}  // namespace blockyard::internal
