from copy import deepcopy

import torch
from torch import nn

from erc_stream.training.text.frozen_linear import use_numpy_matmul


def test_outputs_and_gradients_equal_those_of_torch():
    torch.manual_seed(0)
    original = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5).requires_grad_(False))
    converted, x = deepcopy(original), torch.randn(2, 6, 3)
    use_numpy_matmul(converted)
    for model in (original, converted):
        model(x).square().sum().backward()

    assert [type(layer) is nn.Linear for layer in converted] == [True, False]
    torch.testing.assert_close(converted(x), original(x))
    torch.testing.assert_close(converted[0].weight.grad, original[0].weight.grad)
