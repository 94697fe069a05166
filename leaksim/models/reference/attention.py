"""Self-attention within rows of packed tokens."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from leaksim.jit import kernel
from leaksim.units import FloatArray, IntArray


@partial(kernel, allow_reassociation=True)
def _write_attention(projected: FloatArray, row_lengths: IntArray, weights: FloatArray, attended: FloatArray) -> None:
    """Write `attended` [M, heads, D] from `projected` [M, 3, heads, D]. `weights` [L] is a scratch buffer."""
    _, head_count, head_width = attended.shape
    scale, start = np.float32(head_width**-0.5), 0
    for row_length in row_lengths:
        row = projected[start : start + row_length]
        for token in range(row_length):
            for head in range(head_count):
                query, output, max_score = row[token, 0, head], attended[start + token, head], np.float32(-np.inf)
                for other in range(row_length):
                    key, score = row[other, 1, head], np.float32(0.0)
                    for index in range(head_width):
                        score += query[index] * key[index]
                    weights[other], max_score = score, max(max_score, score)
                weight_sum = np.float32(0.0)
                for other in range(row_length):
                    weights[other] = math.exp((weights[other] - max_score) * scale)
                    weight_sum += weights[other]
                output[:] = 0.0
                for other in range(row_length):
                    value, weight = row[other, 2, head], weights[other] / weight_sum
                    for index in range(head_width):
                        output[index] += weight * value[index]
        start += row_length


def prepare_attention(exists: Tensor, drop: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Return the map from queries, keys and values [M, 3, heads, D] to attended values [M, heads, D].

    The M tokens are those of the mask `exists` [R, L], and `drop` is the dropout on the weights in training. Inference
    on a CPU uses a kernel, because torch's attention on rows this short takes longer than all the matrix products.
    """
    if exists.is_cpu and not torch.is_grad_enabled():
        row_lengths, weights = exists.sum(dim=1).numpy(), np.empty(exists.shape[1], np.float32)

        def attend_with_kernel(projected: Tensor) -> Tensor:
            attended = projected.new_empty(len(projected), *projected.shape[2:])
            _write_attention(projected.numpy(), row_lengths, weights, attended.numpy())
            return attended

        return attend_with_kernel
    token_indices = exists.flatten().nonzero()[:, 0]
    source_indices = exists.flatten().cumsum(0) - 1  # a padding token repeats its row's last one
    key_bias = torch.where(exists, 0.0, -torch.inf)[:, None, None]

    def attend_with_padding(projected: Tensor) -> Tensor:
        padded = projected.index_select(0, source_indices).unflatten(0, exists.shape)
        queries, keys, values = padded.permute(2, 0, 3, 1, 4)
        scores = queries @ keys.transpose(2, 3) * projected.shape[-1] ** -0.5 + key_bias
        return (drop(scores.softmax(dim=-1)) @ values).transpose(1, 2).flatten(0, 1).index_select(0, token_indices)

    return attend_with_padding
