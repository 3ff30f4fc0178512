// Linear algebra and Fourier transforms.
#include "cases.hpp"

namespace bench {
namespace {

using namespace tinygrad;

template <Size size>
void add_at(Cases& cases) {
  constexpr int order = size.order;
  constexpr int samples = size.samples;
  const Tensor matrices = leaf(randn<size.matrices, order, order>() + 2 * order * eye<order>());
  const Tensor noise = leaf(randn<size.matrices, order, order>());
  const Tensor sides = leaf(randn<size.matrices, order, 1>());
  const Tensor square = leaf(randn<8 * order, 8 * order>());
  const Tensor signals = leaf(randn<size.signals, samples>());
  const Tensor signal = leaf(randn<samples>());
  const Tensor spectra = leaf(signals.detach().rfft());
  const Tensor sound = leaf(randn<size.batch, 40 * 400>());
  const Tensor window = (rand<400>() + 0.5).realize();
  const Tensor spectrogram = leaf(sound.detach().stft(window, stride<160>));

  TIME((noise), noise.qr());
  TIME((noise), noise.svd());
  TIME((noise), noise.eigh());
  TIME((matrices), matrices.cholesky());
  TIME((noise, sides), noise.solve(sides));
  TIME((noise), noise.inverse());
  TIME((noise), noise.det());
  TIME((square), square.qr());
  TIME((square), square.svd());
  TIME((square), square.eigh());
  TIME((square), square.inverse());
  TIME((signals), signals.rfft());
  TIME((signal), signal.rfft());
  TIME((spectra), spectra.irfft());
  TIME((sound, window), sound.stft(window, stride<160>));
  TIME((spectrogram, window), spectrogram.istft(window, stride<160>));
}

}  // namespace

void add_numerical(Cases& cases) {
  add_at<small>(cases);
  add_at<odd>(cases);
  add_at<large>(cases);
}

}  // namespace bench
