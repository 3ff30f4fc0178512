// Losses, against losses.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(class_losses) {
  COMPARE(cube.cross_entropy(labels));
  COMPARE(cube.cross_entropy(labels, class_weights));
  COMPARE(cube.cross_entropy(labels, reduction::sum));
  COMPARE(cube.cross_entropy(labels, label_smoothing(0.2), class_weights));
  COMPARE(cube.cross_entropy(labels, reduction::none, label_smoothing(0.2), class_weights));
  COMPARE(cube.cross_entropy(soft, reduction::none));
  COMPARE(cube.cross_entropy(soft, class_weights, label_smoothing(0.2), reduction::mean));
  COMPARE(cube.transpose().sparse_categorical_crossentropy(labels, label_smoothing(0.2)));
  COMPARE(cube.nll_loss(labels, class_weights));
  COMPARE(cube.nll_loss(labels, reduction::none));
}

GOLDEN_TOPIC(element_losses) {
  const Tensor weights = x.detach().abs();
  const Tensor targets = soft.flip(axis<0>);
  const Tensor certain = soft.round();
  COMPARE(cube.mse_loss(soft));
  COMPARE(cube.mse_loss(soft, weights, reduction::sum));
  COMPARE(cube.l1_loss(soft));
  COMPARE(cube.smooth_l1_loss(soft));
  COMPARE(ties.smooth_l1_loss(steps, reduction::none, 2.5));
  COMPARE(ties.smooth_l1_loss(steps, 0));
  COMPARE(cube.kl_div(soft, reduction::batchmean));
  COMPARE(cube.kl_div(certain.detach()));
  COMPARE(ties.l1_loss(steps, reduction::none));
  COMPARE(soft.binary_crossentropy(targets, weights));
  COMPARE(certain.binary_crossentropy(targets.detach(), reduction::none));
  COMPARE(cube.binary_crossentropy_logits(soft, weights));
  COMPARE((cube * 100).binary_crossentropy_logits(soft, reduction::sum));
}
