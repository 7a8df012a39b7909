"""Perturbations against closed forms. A linear model's logit changes by w . (x' - x)."""

import io
import math

import numpy as np
import pytest
import torch
from PIL import Image

from quanvex.training.perturbations import CORRUPTIONS, KINDS, Perturbation, ascent, corrupted, stepped, wrongness

SIDE = 32


def two_logits(weights):
    def logits(images):
        score = (images[0] * weights).sum((1, 2, 3))
        return torch.stack([torch.zeros_like(score), score], 1)

    return logits


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize("scale", [1, 1000])  # At the second, the softmax is exactly 0 or 1.
def test_an_attack_moves_a_linear_logit_by_its_size_times_the_l1_norm(steps, scale):
    weights, clean = scale * torch.randn(3, 8, 8).double(), 0.25 + torch.rand(6, 3, 8, 8).double() / 2
    logits, labels = two_logits(weights), torch.tensor([0, 1] * 3)
    images = clean
    for _ in range(steps):
        (signs,) = ascent(lambda batch: wrongness(logits(batch), labels), [images])
        images = stepped(clean, images, signs, 4, steps)
    moved = logits([images])[:, 1] - logits([clean])[:, 1]
    torch.testing.assert_close(moved, (1 - 2 * labels.double()) * 4 / 255 * weights.abs().sum())


def test_an_attack_keeps_grey_images_grey_and_pixels_in_range():
    weights, clean = torch.randn(3, 8, 8), torch.rand(4, 1, 8, 8).round().expand(-1, 3, -1, -1)
    (signs,) = ascent(lambda batch: wrongness(two_logits(weights)(batch), torch.zeros(4).long()), [clean])
    expected = torch.where(weights.sum(0) > 0, clean + (1 - clean) * 8 / 255, clean - clean * 8 / 255)
    torch.testing.assert_close(stepped(clean, clean, signs, 8, 1), expected)


def test_blur_damps_a_wave_by_the_fourier_transform_of_a_gaussian():
    frequency = 6 * math.pi / SIDE
    wave = torch.cos(frequency * (torch.arange(SIDE) + 0.5)).expand(1, 1, SIDE, SIDE) / 2
    damping = math.exp(-((frequency * 0.05 * SIDE) ** 2) / 2)
    torch.testing.assert_close(corrupted(0.5 + wave, "blur", 5), 0.5 + damping * wave, atol=1e-4, rtol=0)


def test_noise_spreads_a_linear_logit_by_its_level_times_the_l2_norm():
    weights = torch.randn(3, 4, 4)
    grey, coloured = torch.full((20_000, 3, 4, 4), 0.5), torch.tensor([0.4, 0.5, 0.6]).expand(20_000, 4, 4, 3)
    for images, norm in [(grey, weights.sum(0).norm()), (coloured.movedim(3, 1), weights.norm())]:
        logits = two_logits(weights)([corrupted(images, "noise", 0.05)])[:, 1]
        assert logits.std().item() == pytest.approx(0.05 * norm.item(), rel=0.02)


def test_contrast_scales_the_logit_of_weights_that_sum_to_zero():
    weights, images = torch.randn(1, 8, 8), torch.rand(5, 1, 8, 8)
    logits = two_logits(weights - weights.mean())
    faint = corrupted(images, "contrast", 0.4)
    torch.testing.assert_close(logits([faint]), 0.4 * logits([images]))
    torch.testing.assert_close(faint.mean((1, 2, 3)), images.mean((1, 2, 3)))


def test_jpeg_rounds_a_flat_block_to_the_standard_step():
    """At quality 10 the mean of a block has a step of 16 * 5, which is 10 grey levels around 128."""
    flat = torch.tensor([131, 135, 101]).reshape(3, 1, 1, 1).expand(3, 1, 8, 8) / 255
    assert (255 * corrupted(flat, "jpeg", 10)).mean((1, 2, 3)).tolist() == pytest.approx([128, 138, 98])


def test_jpeg_of_a_colour_image_is_that_of_its_file():
    pixels, file = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=50)
    found = corrupted(torch.tensor(pixels).movedim(2, 0)[None] / 255, "jpeg", 50)
    np.testing.assert_allclose(255 * found[0].movedim(0, 2), np.array(Image.open(file)), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 5, 5), (1, 28, 28)])
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruptions_keep_shape_and_range_at_their_limits(kind, shape):
    images = torch.rand(2, *shape)
    for level in (KINDS[kind].least, KINDS[kind].most):
        changed = corrupted(images, kind, level)
        assert changed.shape == images.shape
        assert 0 <= changed.min() <= changed.max() <= 1


@pytest.mark.parametrize("kind", ["corruptions", "fgsm", "pgd"])
def test_training_perturbs_about_half_of_a_batch_and_attacks_see_one_dropout(kind):
    clean, masks = torch.rand(200, 1, SIDE, SIDE), []

    def loss_of(images):
        masks.append(torch.rand(()))
        return images[0].sum()

    (images,) = Perturbation(kind=kind, size=2)([clean], loss_of)
    assert 75 < (images != clean).any((1, 2, 3)).sum() < 125
    assert masks == [torch.rand(())] * len(masks)
