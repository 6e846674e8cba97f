// The table of a module's handlers. Each file in this folder adds its own.
#pragma once

#include <utility>
#include <vector>

namespace jaxmask {

inline std::vector<std::pair<const char*, void*>>& Registry() {
  static std::vector<std::pair<const char*, void*>> table;
  return table;
}

// The table as a Python dict. A template, so that handlers need not compile nanobind.
template <typename Dict, typename Capsule>
Dict Registrations() {
  Dict table;
  for (const auto& [name, handler] : Registry()) table[name] = Capsule(handler);
  return table;
}

}  // namespace jaxmask
