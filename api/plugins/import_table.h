#ifndef BLOCKYARD_API_PLUGINS_IMPORT_TABLE_H_
#define BLOCKYARD_API_PLUGINS_IMPORT_TABLE_H_

#include <string_view>

namespace blockyard::internal {

// Has the loaded library at `path`, and no other, call `replacement` wherever
// it would call the function that it imports as `name`. Gives false if the
// library is not loaded, has no such import, or cannot be changed.
bool RedirectImport(const char* path, std::string_view name, void* replacement);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_PLUGINS_IMPORT_TABLE_H_
