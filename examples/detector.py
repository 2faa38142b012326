"""An irregular step between two PyTorch layers: non-maximum suppression of boxes. It needs PyTorch.

A convolution proposes a box and a score for each cell of each image. A task for each image then keeps the best boxes
that overlap no better one, and a second layer classifies those. How long that takes depends on the image.
"""

import argparse
from typing import Any

import vkasync as va

FEATURES, CLASSES, MOST_KEPT = 16, 10, 16
LEAST_SCORE, MOST_OVERLAP = 0.5, 0.25


def overlap(a: Any, b: Any) -> float:
    """The intersection over the union, for boxes given as left, top, right and bottom."""
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0.0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0.0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return float(common / (areas - common))


@va.task
async def suppress(boxes: va.Array3[float], scores: va.Array2[float], kept: va.Array2[va.i64]) -> int:
    """Writes the numbers of each image's boxes to its row of `kept`, the best first. Gives how many there are."""

    async def one_image(image: int) -> int:
        left = [box for box in range(scores.shape[1]) if scores[image, box] > LEAST_SCORE]
        count = 0
        while left and count < kept.shape[1]:
            best = max(left, key=lambda box: scores[image, box])
            kept[image, count] = best
            count += 1
            left = [box for box in left if overlap(boxes[image, box], boxes[image, best]) <= MOST_OVERLAP]
        return count

    return await va.sum(one_image(image) for image in range(len(scores)))


def one_by_one(boxes: Any, scores: Any) -> list[int]:
    """The same for one image, in the usual order, to check against."""
    kept: list[int] = []
    for box in sorted(range(len(scores)), key=lambda box: -scores[box]):
        if scores[box] > LEAST_SCORE and all(
            overlap(boxes[box], boxes[other]) <= MOST_OVERLAP for other in kept
        ):
            kept.append(box)
    return [*kept, *[-1] * MOST_KEPT][:MOST_KEPT]


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=64)
    count = parser.parse_args().images
    if count < 1:
        parser.error("there must be an image")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    propose, classify = torch.nn.Conv2d(3, 5 + FEATURES, 8, stride=8), torch.nn.Linear(FEATURES, CLASSES)

    cells = propose(torch.randn(count, 3, 64, 64)).flatten(2).mT
    scores, centres, sizes, features = cells[..., 0], cells[..., 1:3], cells[..., 3:5].exp(), cells[..., 5:]
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2)

    kept = torch.full((count, MOST_KEPT), -1)
    total = va.run(suppress(boxes, scores, kept))  # it reads the tensors as they are, and fills `kept`

    images, places = torch.nonzero(kept >= 0, as_tuple=True)
    classes = classify(features[images, kept[images, places]]).argmax(dim=1)
    print(f"kept {total} of {scores.numel()} boxes; by class: {classes.bincount(minlength=CLASSES).tolist()}")
    if kept.tolist() != list(map(one_by_one, boxes.numpy(), scores.numpy())):
        raise SystemExit("they differ from those that a plain loop keeps")
    print("a plain loop keeps the same")


if __name__ == "__main__":
    main()
