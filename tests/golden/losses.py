"""Losses, with their reductions and options."""

from inputs import class_weights, cube, labels, soft, steps, ties, x
from store import Topic
from torch.nn import functional as F

case = Topic("class_losses")
smoothed = {"label_smoothing": 0.2}
case("cube.cross_entropy(labels)", F.cross_entropy(cube, labels))
case("cube.cross_entropy(labels, class_weights)", F.cross_entropy(cube, labels, class_weights))
case("cube.cross_entropy(labels, reduction::sum)", F.cross_entropy(cube, labels, reduction="sum"))
case(
    "cube.cross_entropy(labels, label_smoothing(0.2), class_weights)",
    F.cross_entropy(cube, labels, class_weights, **smoothed),
)
case(
    "cube.cross_entropy(labels, reduction::none, label_smoothing(0.2), class_weights)",
    F.cross_entropy(cube, labels, class_weights, reduction="none", **smoothed),
)
case("cube.cross_entropy(soft, reduction::none)", F.cross_entropy(cube, soft, reduction="none"))
case(
    "cube.cross_entropy(soft, class_weights, label_smoothing(0.2), reduction::mean)",
    F.cross_entropy(cube, soft, class_weights, **smoothed),
)
case(
    "cube.transpose().sparse_categorical_crossentropy(labels, label_smoothing(0.2))",
    F.cross_entropy(cube, labels, **smoothed),
)
case("cube.nll_loss(labels, class_weights)", F.nll_loss(cube, labels, class_weights))
case("cube.nll_loss(labels, reduction::none)", F.nll_loss(cube, labels, reduction="none"))

# With weights, PyTorch's mean of squared or absolute errors divides by their sum, and ours by the number of elements.
case = Topic("element_losses")
weights, targets, certain = x.detach().abs(), soft.flip(0), soft.round()
case("cube.mse_loss(soft)", F.mse_loss(cube, soft))
case(
    "cube.mse_loss(soft, weights, reduction::sum)",
    F.mse_loss(cube, soft, reduction="sum", weight=weights.expand(2, 3, 4)),
)
case("cube.l1_loss(soft)", F.l1_loss(cube, soft))
case("cube.smooth_l1_loss(soft)", F.smooth_l1_loss(cube, soft))
case("ties.smooth_l1_loss(steps, reduction::none, 2.5)", F.smooth_l1_loss(ties, steps, reduction="none", beta=2.5))
case("ties.smooth_l1_loss(steps, 0)", F.smooth_l1_loss(ties, steps, beta=0))
case("cube.kl_div(soft, reduction::batchmean)", F.kl_div(cube, soft, reduction="batchmean"))
case("cube.kl_div(certain.detach())", F.kl_div(cube, certain.detach(), reduction="none").mean())
case("ties.l1_loss(steps, reduction::none)", F.l1_loss(ties, steps, reduction="none"))
case("soft.binary_crossentropy(targets, weights)", F.binary_cross_entropy(soft, targets, weights))
case(
    "certain.binary_crossentropy(targets.detach(), reduction::none)",
    F.binary_cross_entropy(certain, targets.detach(), reduction="none"),
)
case("cube.binary_crossentropy_logits(soft, weights)", F.binary_cross_entropy_with_logits(cube, soft, weights))
case(
    "(cube * 100).binary_crossentropy_logits(soft, reduction::sum)",
    F.binary_cross_entropy_with_logits(cube * 100, soft, reduction="sum"),
)
