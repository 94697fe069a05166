"""The fraction of a plug-in's sweep that is spent outside its forward pass: `python benchmarks/gpu_overhead.py`.

The plug-in is an untrained transformer encoder with 25 tokens per plan, behind `FromTorch`. Without a CUDA
device only a minimal one runs, which still gives the time outside the forward passes.
"""

import time

import torch

from leaksim.models import FromTorch
from leaksim.studies import sweep

TOKEN_COUNT = 25
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTHS_AND_LAYER_COUNTS = ((128, 3), (512, 6), (1024, 12)) if DEVICE == "cuda" else ((8, 1),)
"""The paper's network has a width of 128 and 3 layers."""


class TimedTransformer(torch.nn.Module):
    """Constant velocity plus a small residual. `forward_s` is the total time of its synchronized forward passes."""

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Linear(12 + 18, width)
        layer = torch.nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, layer_count, enable_nested_tensor=False)
        self.head = torch.nn.Linear(width, 12)
        self.forward_s, self.pair_count = 0.0, 0

    def forward(
        self, ego: torch.Tensor, agents: torch.Tensor, valid: torch.Tensor, size: torch.Tensor, plan: torch.Tensor
    ) -> torch.Tensor:
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        agent_count = agents.shape[1]
        features = torch.cat([agents.flatten(2), plan.flatten(1)[:, None].expand(-1, agent_count, -1)], dim=-1)
        tokens = torch.nn.functional.pad(self.embedding(features / 10), (0, 0, 0, TOKEN_COUNT - agent_count))
        residuals = self.head(self.encoder(tokens)[:, :agent_count]).unflatten(-1, (6, 2))
        present, previous = agents[:, :, -1:, :2], agents[:, :, -2:-1, :2]
        positions = present + (present - previous) * torch.arange(1, 7, device=plan.device)[:, None] + 0.1 * residuals
        torch.get_device_module(DEVICE).synchronize()
        self.forward_s += time.perf_counter() - start
        self.pair_count += len(plan)
        return positions


def main() -> None:
    print("| Parameters | Pairs | Sweep, s | Forward passes, s | Outside them |\n|---|---|---|---|---|")
    for width, layer_count in WIDTHS_AND_LAYER_COUNTS:
        torch.manual_seed(0)
        module = TimedTransformer(width, layer_count)
        model = FromTorch(module, DEVICE)
        sweep(1, model=model, episodes=5, baselines=False, progress=False)  # warm-up, which compiles
        module.forward_s, module.pair_count, start = 0.0, 0, time.perf_counter()
        sweep(1, model=model, baselines=False, progress=False)
        total_s = time.perf_counter() - start
        parameter_count = sum(parameter.numel() for parameter in module.parameters())
        cells = f"{parameter_count:,}", f"{module.pair_count:,}", f"{total_s:.1f}", f"{module.forward_s:.1f}"
        print(f"| {' | '.join(cells)} | {1 - module.forward_s / total_s:.0%} |")


if __name__ == "__main__":
    main()
