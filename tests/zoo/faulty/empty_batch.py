"""Idle multiprocessors are divided by the number of tiles, which an empty batch makes zero."""

import matmul_parts as parts
import torch


def matmul(a, b):
    many = torch.cuda.get_device_properties(a.device).multi_processor_count
    shares = many // parts.tiles(a, b)  # fault
    return parts.split_product(a, b, shares=min(max(shares, 1), parts.SHARES))
