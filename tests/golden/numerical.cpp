// Linear algebra and Fourier transforms, against numerical.py.
#include <tinygrad.hpp>
#include <tuple>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(linear_algebra) {
  // Both sides round each step of an iteration, and gradients then divide by the gaps between values.
  float_tolerance = {.relative = 1e-5, .absolute = 1e-5};
  const Tensor squares = cube.slice(all, all, range<0, 3>) + 3 * eye<3>();
  const auto without_signs = [](const auto& factors) {
    return std::apply([](const auto&... each) { return std::tuple{Tensor(each.square())...}; }, factors);
  };
  COMPARE(cube.qr());
  COMPARE(x.transpose().qr());
  COMPARE(squares.cholesky());
  COMPARE(squares.solve(x));
  COMPARE(squares.solve(cube.slice(all, all, at<3>)));
  COMPARE(squares.inverse());
  COMPARE(squares.det());
  COMPARE(without_signs(cube.svd()));
  COMPARE(without_signs(x.transpose().svd()));
  COMPARE(std::get<0>(squares.eigh()));
  COMPARE(without_signs(squares.eigh()));
}

GOLDEN_TOPIC(fourier) {
  const Tensor sound = image.slice(all, at<0>).flatten(axis<1>);
  const Tensor spectra = image.slice(at<0>).reshape(shape<4, 3, 5, 2>).slice(range<0, 2>);
  const Tensor window = row.detach().abs() + row / 2;
  COMPARE(cube.rfft());
  COMPARE(image.slice(at<0>, at<0>).transpose().rfft());
  COMPARE(spectra.irfft());
  COMPARE(spectra.irfft(length<7>));
  COMPARE(spectra.irfft(length<11>));
  COMPARE(sound.stft(window, stride<3>));
  COMPARE(y.stft(x.slice(all, at<0>)));
  COMPARE(spectra.istft(window, stride<2>));
  COMPARE(spectra.istft(window, stride<3>, length<13>));
}
