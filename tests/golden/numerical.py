"""Linear algebra and Fourier transforms."""

import torch
from inputs import cube, image, row, x, y
from store import Topic
from torch import fft, linalg, view_as_complex, view_as_real

case = Topic("linear_algebra")
squares = cube[..., :3] + 3 * torch.eye(3)
case("cube.qr()", linalg.qr(cube))
case("x.transpose().qr()", linalg.qr(x.T))
case("squares.cholesky()", linalg.cholesky(squares))
case("squares.solve(x)", linalg.solve(squares, x))
case("squares.solve(cube.slice(all, all, at<3>))", linalg.solve(squares, cube[..., 3]))
case("squares.inverse()", linalg.inv(squares))
case("squares.det()", linalg.det(squares))


def without_signs(factors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    """A vector's sign is arbitrary."""
    return [factor.square() for factor in factors]


case("without_signs(cube.svd())", without_signs(linalg.svd(cube, full_matrices=False)))
case("without_signs(x.transpose().svd())", without_signs(linalg.svd(x.T, full_matrices=False)))
case("std::get<0>(squares.eigh())", linalg.eigh(squares)[0])
case("without_signs(squares.eigh())", without_signs(linalg.eigh(squares)))

case = Topic("fourier")
sound = image[:, 0].flatten(1)
spectra = view_as_complex(image[0].reshape(4, 3, 5, 2)[:2].contiguous())
window = row.detach().abs() + row / 2
case("cube.rfft()", view_as_real(fft.rfft(cube)))
case("image.slice(at<0>, at<0>).transpose().rfft()", view_as_real(fft.rfft(image[0, 0].T)))
case("spectra.irfft()", fft.irfft(spectra))
case("spectra.irfft(length<7>)", fft.irfft(spectra, 7))
case("spectra.irfft(length<11>)", fft.irfft(spectra, 11))
case("sound.stft(window, stride<3>)", view_as_real(torch.stft(sound, 4, 3, window=window, return_complex=True)))
case("y.stft(x.slice(all, at<0>))", view_as_real(torch.stft(y, 3, 1, window=x[:, 0], return_complex=True)))
case("spectra.istft(window, stride<2>)", torch.istft(spectra, 4, 2, window=window))
case("spectra.istft(window, stride<3>, length<13>)", torch.istft(spectra, 4, 3, window=window, length=13))
