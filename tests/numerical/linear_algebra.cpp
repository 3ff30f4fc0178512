// The factorisations and solvers, by what defines their results. tests/golden has PyTorch's values and gradients.
#include <array>
#include <cmath>
#include <tinygrad.hpp>

#include "compiler/dice.hpp"
#include "compiler/tuning.hpp"
#include "numerical/host_matrix.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using detail::DType;
using detail::Var;
using Factors = detail::Vector<Var>;
namespace calls = detail::calls;

struct Batch {
  int items;
  int rows;
  int columns;
};

/// Ten units in the last place, and more as the root of the longest sum.
double rounding_for(const HostMatrices& a, DType dtype) {
  return (dtype == DType::f32 ? 0x1p-23 : 0x1p-52) * (10 + 4 * std::sqrt(std::max(a.rows, a.columns)));
}

Factors realized(const Factors& factors) {
  detail::realize(factors);
  return factors;
}

void check_qr(const HostMatrices& a, DType dtype = DType::f32) {
  const Factors factors = realized(calls::qr::factorize(a.on_device(dtype)));
  const HostMatrices q(factors[0]);
  const HostMatrices r(factors[1]);
  check_near(q * r, a, rounding_for(a, dtype));
  check_near(q.transposed() * q, HostMatrices::identity(a.items, q.columns), rounding_for(a, dtype));
  const auto upper = [&](int item, int i, int j) { return i <= j ? r(item, i, j) : 0; };
  check_near(r, HostMatrices::filled(r.items, r.rows, r.columns, upper), 0);
}

bool rows_are_sorted(const HostMatrices& values) {
  bool are_sorted = true;
  for (auto row = values.values.begin(); row != values.values.end(); row += values.columns)
    are_sorted = are_sorted && std::is_sorted(row, row + values.columns);
  return are_sorted;
}

void check_svd(const HostMatrices& a, DType dtype = DType::f32) {
  const Factors factors = realized(calls::svd::factorize(a.on_device(dtype)));
  const HostMatrices u(factors[0]);
  const HostMatrices s(factors[1]);
  const HostMatrices vh(factors[2]);
  check_near(u.with_columns_times(s) * vh, a, 2 * rounding_for(a, dtype));
  check_near(u.transposed() * u, HostMatrices::identity(a.items, s.columns), rounding_for(a, dtype));
  check_near(vh * vh.transposed(), HostMatrices::identity(a.items, s.columns), rounding_for(a, dtype));
  CHECK(rows_are_sorted(s.scaled(-1)));
  CHECK(std::ranges::min(s.values) >= 0);
}

HostMatrices symmetric(const HostMatrices& a) {
  return HostMatrices::filled(a.items, a.rows, a.rows,
                              [&](int item, int i, int j) { return a(item, std::max(i, j), std::min(i, j)); });
}

/// Only the lower triangle of `a` counts.
void check_eigh(const HostMatrices& a, DType dtype = DType::f32) {
  const Factors factors = realized(calls::eigh::factorize(a.on_device(dtype)));
  const HostMatrices values(factors[0]);
  const HostMatrices vectors(factors[1]);
  check_near(vectors.with_columns_times(values) * vectors.transposed(), symmetric(a), 2 * rounding_for(a, dtype));
  check_near(vectors.transposed() * vectors, HostMatrices::identity(a.items, a.rows), rounding_for(a, dtype));
  CHECK(rows_are_sorted(values));
}

HostMatrices with_heavy_diagonal(const HostMatrices& a, int shift) {
  return HostMatrices::filled(a.items, a.rows, a.rows, [&](int item, int i, int j) {
    return a(item, i, j) / 8 + ((i + shift * item) % a.rows == j ? a.rows : 0);
  });
}

void check_solvers(const HostMatrices& noise, DType dtype = DType::f32) {
  const HostMatrices a = with_heavy_diagonal(noise, 1);  // Each item needs other pivots.
  const HostMatrices b = HostMatrices::random(a.items, a.rows, 3, 2);
  const HostMatrices definite = symmetric(with_heavy_diagonal(noise, 0));
  const Factors results = realized({called<calls::solve>({a.on_device(dtype), b.on_device(dtype)}),
                                    called<calls::inverse>({a.on_device(dtype)}),
                                    called<calls::cholesky>({with_heavy_diagonal(noise, 0).on_device(dtype)})});
  check_near(a * HostMatrices(results[0]), b, rounding_for(a, dtype));
  check_near(a * HostMatrices(results[1]), HostMatrices::identity(a.items, a.rows), rounding_for(a, dtype));
  check_near(HostMatrices(results[2]) * HostMatrices(results[2]).transposed(), definite, rounding_for(a, dtype));
}

void check_all_of(const HostMatrices& a, DType dtype = DType::f32) {
  INFO(a.items, " of ", a.rows, "x", a.columns, " in ", detail::text_of(dtype));
  check_qr(a, dtype);
  check_svd(a, dtype);
  if (a.rows != a.columns) return;
  check_eigh(a, dtype);
  check_solvers(a, dtype);
}

/// Of small whole numbers, so that it is exactly singular.
HostMatrices of_rank(int items, int size, int rank) {
  const auto whole = [](const HostMatrices& x) {
    return HostMatrices::filled(x.items, x.rows, x.columns,
                                [&](int item, int i, int j) { return std::round(3 * x(item, i, j)); });
  };
  return whole(HostMatrices::random(items, size, rank, 3)) * whole(HostMatrices::random(items, rank, size, 4));
}

bool is_all_nan(const AnyTensor& x) {
  return std::ranges::all_of(values_of(x), [](double value) { return std::isnan(value); });
}
bool is_all_nan(const Var& x) { return is_all_nan(detail::tensor_of<AnyTensor>(x)); }

}  // namespace

TEST_CASE("small matrices factorise") {
  for (const auto [items, rows, columns] : {Batch{19, 5, 5}, {5, 12, 12}, {9, 7, 3}, {1, 9, 20}})
    check_all_of(HostMatrices::random(items, rows, columns));
}

TEST_CASE("matrices of other sizes and types factorise") {
  for (const auto [items, rows, columns] : {Batch{3, 1, 1}, {16, 2, 2}, {8, 1, 4}, {1, 300, 5}, {2, 67, 67}})
    check_all_of(HostMatrices::random(items, rows, columns));
  if (has_double()) check_all_of(HostMatrices::random(5, 12, 12), DType::f64);
}

TEST_CASE("random shapes factorise with vectors of every width") {
  for (const detail::i64 seed : detail::seeds(4)) {
    INFO("seed ", seed);
    detail::Dice dice(seed);
    const auto extent = [&] { return static_cast<int>(dice.between(1, dice.one_in(4) ? 70 : 20)); };
    const int items = extent();
    const int rows = extent();
    const Tuning tuning(settings_for(seed));
    check_all_of(HostMatrices::random(items, rows, dice.one_in(2) ? extent() : rows),
                 has_double() && dice.one_in(3) ? DType::f64 : DType::f32);
  }
}

TEST_CASE("factors stay orthogonal where values vanish, repeat or lie far apart") {
  const HostMatrices noise = HostMatrices::random(5, 12, 12);
  const auto graded = [&](int item, int i, int j) { return std::ldexp(noise(item, i, j), -(item + 1) * (i + j)); };
  const auto zero_columns = [&](int item, int i, int j) { return j <= 2 * item ? 0 : noise(item, i, j); };
  for (const HostMatrices& a :
       {HostMatrices(5, 12, 12), HostMatrices::identity(5, 12), of_rank(5, 12, 1), of_rank(5, 12, 7),
        HostMatrices::filled(5, 12, 12, [](int, int, int) { return 1; }), HostMatrices::filled(5, 12, 12, graded),
        HostMatrices::filled(5, 12, 12, [](int, int i, int j) { return i + j == 11 ? 1 : 0; }),
        HostMatrices::filled(5, 12, 12, zero_columns), noise.scaled(0x1p100), noise.scaled(0x1p-100)}) {
    check_qr(a);
    check_svd(a);
    check_eigh(a);
  }
}

TEST_CASE("a singular matrix gives NaN, also where rounding leaves it a pivot") {
  for (const int size : {3, 12}) {
    const int items = runs_on_cpu() ? 2000 : 20;
    CHECK(is_all_nan(called<calls::inverse>({of_rank(items, size, size - 1).on_device()})));
    const HostMatrices inverses(called<calls::inverse>({HostMatrices::random(items, size, size).on_device()}));
    CHECK(std::ranges::none_of(inverses.values, [](double value) { return std::isnan(value); }));
  }
  const Tensor<float, 3, 3> counting{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
  CHECK(is_all_nan(counting.solve(Tensor<float, 3>{6, 15, 24})));
  // Whatever its numbers, the last two rows of this are parallel.
  CHECK(is_all_nan(Tensor<float, 3, 3>{{7, 0.1F, 0.7F}, {0.3F, 0, 0}, {1.1F, 0, 0}}.inverse()));
  check_values(Tensor<float, 3, 3>{{0, 1e-20F, 0}, {1e10F, 0, 0}, {1e10F, 0, 1}}.inverse(),
               {0, 1e-10, 0, 1e20, 0, 0, 0, -1, 1}, {.relative = 1e-6});

  const ScopedSettings checking({.check = true});
  check_error([&] { counting.inverse(); }, {"inverse", "singular"});
  check_error([&] { counting.solve(counting); }, {"solve", "singular"});
  check_error([&] { counting.cholesky(); }, {"cholesky", "not positive definite"});
}

TEST_CASE("a matrix without an answer spoils only its own item") {
  const Tensor<float, 4, 2, 2> a{{{4, 0}, {2, 2}}, {{1, 0}, {2, 1}}, {{1, 0}, {not_a_number, 1}}, {{inf, 0}, {0, 1}}};
  const double nan = not_a_number;
  check_values(a.cholesky(), {2, 0, 1, 1, nan, nan, nan, nan, nan, nan, nan, nan, nan, nan, nan, nan});
  check_values(a.inverse(), {0.25, 0, -0.25, 0.5, 1, 0, -2, 1, nan, nan, nan, nan, nan, nan, nan, nan});
  check_values(a.det(), {8, 1, nan, infinite});
  const auto [q, r] = a.qr();
  const auto [u, s, vh] = a.svd();
  const auto [values, vectors] = a.eigh();
  for (const AnyTensor& factor : std::array<AnyTensor, 7>{q, r, u, s, vh, values, vectors}) {
    const Values got = values_of(factor);
    for (std::size_t i = 0; i < got.size(); ++i) CHECK(std::isnan(got[i]) == (2 * i >= got.size()));
  }
}

TEST_CASE("the gradient of a determinant is right for a singular matrix too") {
  const Tensor a =
      Tensor<float, 2, 3, 3>{{{1, 2, 3}, {2, 4, 6}, {1, 0, 1}}, {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}}.requires_grad();
  a.det().sum().backward();
  check_values(a.grad(), {4, 4, -4, -2, -2, 2, 0, 0, 0, -3, 6, -3, 6, -12, 6, -3, 6, -3}, {.absolute = 1e-5});
}

TEST_CASE("values that repeat have a gradient, as long as their vectors are not used") {
  const Tensor a = (eye<3>() * 2).requires_grad();
  (std::get<0>(a.eigh()).sum() + std::get<1>(a.svd()).square().sum()).backward();
  check_values(a.grad(), {5, 0, 0, 0, 5, 0, 0, 0, 5}, float_rounding);
}

TEST_CASE("second derivatives match differences of first ones") {
  if (!has_double()) return;
  using Square = Tensor<double, 3, 3>;
  const Square start{{4, 1, 0.5}, {1, 3, -1}, {0.5, -1, 6}};
  const Square direction{{1, -2, 0.5}, {-2, 0.3, 1}, {0.5, 1, -1}};
  const auto slopes = jit([&](const Square& given) {
    const Square a = given.detach().requires_grad();
    const auto [q, r] = a.qr();
    const auto [u, s, vh] = a.svd();
    const auto [values, vectors] = a.eigh();
    const Tensor loss = ((q + r + a.cholesky() + a.inverse() + a.solve(direction) + u.square() * s + vh.square() +
                          vectors.square() * values) *
                         direction)
                            .sum() +
                        a.det();
    const auto [first] = gradient(loss, a);
    const Tensor along = (first * direction).sum();
    const auto [second] = gradient(along, a);
    return std::tuple{along.detach(), (second * direction).sum().detach()};
  });
  constexpr double step = 1e-5;
  const double rise =
      std::get<0>(slopes(start + direction * step)).item() - std::get<0>(slopes(start - direction * step)).item();
  check_values(std::get<1>(slopes(start)), {rise / (2 * step)}, {.relative = 1e-7});
}

TEST_CASE("a bounded batch is solved at each length in one recording") {
  const auto solve = jit([](const Tensor<float, upto<20>, 2, 2>& a) { return a.solve(Tensor<float, 2>{6, 12}); });
  for (const int length : {20, 0, 9}) {
    std::vector<float> matrices;
    Values wanted;
    for (int item = 1; item <= length; ++item) {
      matrices.insert(matrices.end(), {0, 2, static_cast<float>(item), 0});
      wanted.insert(wanted.end(), {12.0 / item, 3});
    }
    const std::vector<float> got = solve(Tensor<float, upto<20>, 2, 2>::from(matrices, {length})).to_vector();
    CHECK(difference({got.begin(), got.end()}, wanted, float_rounding) == "");
  }
}

TEST_CASE("empty matrices and batches have their usual results") {
  check_values(zeros<2, 0, 0>().det(), {1, 1});
  CHECK(zeros<0, 3, 3>().inverse().to_vector().empty());
  CHECK(std::get<0>(zeros<3, 0>().svd()).to_vector().empty());
}
