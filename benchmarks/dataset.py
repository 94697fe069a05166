"""The throughput of `CounterfactualDataset` on `paper`, shuffled, on one core: `python benchmarks/dataset.py`."""

from measure import BenchmarkResult, measure_min_time, print_results
from torch.utils.data import DataLoader

from leaksim.datasets import CounterfactualDataset


def benchmark_epoch(plan_count: int, required: float | None) -> BenchmarkResult:
    """Time the fastest of three shuffled epochs, each from an empty scene cache, with `plan_count` other plans."""

    def run_epoch() -> int:
        loader = DataLoader(CounterfactualDataset(plans=plan_count), 256, shuffle=True)
        return sum(batch["plans"].shape[:2].numel() for batch in loader)

    pair_count, duration_s = run_epoch(), measure_min_time(run_epoch, repeat_count=3)
    return BenchmarkResult(
        f"`CounterfactualDataset(plans={plan_count})`, one shuffled epoch through `DataLoader`",
        "",
        pair_count / duration_s,
        "pairs/s",
        required,
        detail=f"{pair_count // (1 + plan_count):,} windows in {duration_s:.1f} s",
    )


def run_benchmarks() -> list[BenchmarkResult]:
    return [benchmark_epoch(8, 50_000), benchmark_epoch(32, None)]


if __name__ == "__main__":
    print_results(run_benchmarks())
