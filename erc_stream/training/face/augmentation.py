"""Image augmentation that simulates camera, codec and face detector variation."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_JPEG_BLOCK_PIXELS = 8


def augment_faces(faces: Tensor, size_pixels: int) -> Tensor:
    """Augment `faces` [faces, 1, 48, 48] in [0, 1], and resize them to `size_pixels`, a multiple of 8."""
    faces = _apply_random_lighting(_apply_random_affine(faces, size_pixels))
    # Each degradation applies to a different eighth of the shuffled batch, so half remains undegraded.
    blurred, noisy, compressed, occluded = (slice(start, None, 8) for start in range(4))
    faces[blurred] = functional.interpolate(
        functional.avg_pool2d(faces[blurred], 2), size=size_pixels, mode="bicubic"
    )
    faces[noisy] += _sample_uniform(faces[noisy], 0.05) * torch.randn_like(faces[noisy])
    faces[compressed] = _apply_jpeg_quantization(faces[compressed])
    faces[occluded] = _apply_random_occlusion(faces[occluded])
    return faces.clamp(0, 1)


def _sample_uniform(faces: Tensor, limit: float) -> Tensor:
    """Return one value in [-limit, limit] per face: [faces, 1, 1, 1]."""
    return (2 * torch.rand(len(faces), 1, 1, 1) - 1) * limit


def _apply_random_affine(faces: Tensor, size_pixels: int) -> Tensor:
    """Apply a random flip, rotation, scale and translation."""
    angle, zoom, stretch, shift_x, shift_y, mirror = (
        _sample_uniform(faces, limit).flatten() for limit in (0.2, 0.14, 0.05, 0.12, 0.12, 1)
    )
    width, height = (zoom + stretch - 0.03).exp() * mirror.sign(), (zoom - stretch - 0.03).exp()
    rows = [
        width * angle.cos(),
        -height * angle.sin(),
        shift_x,
        width * angle.sin(),
        height * angle.cos(),
        shift_y,
    ]
    matrices = torch.stack(rows, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, [len(faces), 1, size_pixels, size_pixels], align_corners=False)
    # Bilinear sampling would blur the training faces, but not the served ones.
    return functional.grid_sample(faces, grid, "bicubic", "border", align_corners=False).clamp(0, 1)


def _apply_random_lighting(faces: Tensor) -> Tensor:
    """Apply a random gamma, brightness and illumination gradient."""
    ramp = torch.linspace(-1, 1, faces.shape[-1])
    illumination = 1 + _sample_uniform(faces, 0.3) * ramp + _sample_uniform(faces, 0.2) * ramp[:, None]
    return (
        faces ** _sample_uniform(faces, 0.4).exp() * illumination * (0.9 + _sample_uniform(faces, 0.2))
    ).clamp(0, 1)


def _apply_jpeg_quantization(faces: Tensor) -> Tensor:
    """Quantize each block's DCT coefficients, more coarsely at higher frequencies."""
    index = torch.arange(_JPEG_BLOCK_PIXELS)
    basis = functional.normalize(
        torch.cos(math.pi / _JPEG_BLOCK_PIXELS * index[:, None] * (index + 0.5)), dim=1
    )
    transform = torch.kron(torch.eye(faces.shape[-1] // _JPEG_BLOCK_PIXELS), basis)
    frequency = index.repeat(faces.shape[-1] // _JPEG_BLOCK_PIXELS)
    quantization_step = (1 + (frequency + frequency[:, None]) / 2) * (0.03 + _sample_uniform(faces, 0.02))
    return (
        transform.T
        @ (torch.round(transform @ faces @ transform.T / quantization_step) * quantization_step)
        @ transform
    )


def _apply_random_occlusion(faces: Tensor) -> Tensor:
    """Occlude a random patch, as a hand or a microphone does."""
    ramp = torch.linspace(-1, 1, faces.shape[-1])
    columns, rows = ((ramp - _sample_uniform(faces, 1)).abs() < 0.35 for _ in range(2))
    return torch.where(columns & rows.mT, 0.5 + _sample_uniform(faces, 0.4), faces)
