// Adds a Part when it is loaded. It defines no name, so one object file serves for every copy.
#include "part.hpp"

namespace {

[[maybe_unused]] const Part& added = parts().emplace_back(Part{
    .seed = tinygrad::manual_seed,
    .draw = []() -> Triple { return tinygrad::rand<3>(); },
    .make_leaf = [](const std::vector<float>& values) -> Triple { return Triple::from(values).requires_grad(); },
    .square = [](const Triple& x) -> Triple { return x * x; },
    .backward = [](const Triple& y) { y.sum().backward(); },
    .values = [](const Triple& x) { return x.to_vector(); },
    .gradient = [](const Triple& x) { return x.grad().to_vector(); },
    .counters = tinygrad::counters,
});

}  // namespace
