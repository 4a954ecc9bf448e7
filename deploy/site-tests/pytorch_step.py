#!/usr/bin/env python3
"""Runs the same deterministic training steps on each GPU, and compares every operator's digest.

The steps go through PyTorch, and so through the vendor's own kernels. Each GPU runs them several
times. A GPU fails if its own runs differ, or if it differs from a majority of at least three GPUs
of its model.

To replay a job of your own, give --job a Python file that defines `make_job(device)`. It returns a
function that runs one step and returns that step's tensors by name. The file is called with every
random generator freshly seeded, and must use nothing else that varies.
"""

import argparse
import os
import runpy
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

QUORUM = 3

# Each operator's name and digest, in the order in which they ran.
Digests = tuple[tuple[str, int], ...]
Step = Callable[[], Mapping[str, Any]]


class Verdict(IntEnum):
    """Also the exit code. Python itself exits with 1 on an exception, which blames no hardware."""

    PASS = 0
    UNDECIDED = 2
    FAIL = 3


def first_difference(expected: Digests, actual: Digests) -> str:
    for (name, right), (_, wrong) in zip(expected, actual, strict=False):
        if right != wrong:
            return f"{name}: expected {right:016x}, got {wrong:016x}"
    return f"expected {len(expected)} tensors, got {len(actual)}"


def majority(answers: Sequence[Digests]) -> Digests | None:
    answer, support = Counter(answers).most_common(1)[0]
    return answer if support >= QUORUM and 2 * support > len(answers) else None


def judge(runs: Mapping[str, Sequence[Digests]]) -> list[tuple[Verdict, str]]:
    """Gives the findings for GPUs of one model, from each one's runs."""
    usual = {gpu: majority(own) for gpu, own in runs.items()}
    repeatable = [answer for answer in usual.values() if answer is not None]
    agreed = majority(repeatable) if repeatable else None
    findings = []
    for gpu, own in runs.items():
        # A GPU that repeats its own results has shown that the job is deterministic.
        expected = agreed or usual[gpu] or next(iter(repeatable), None)
        wrong = next((run for run in own if run != (expected or own[0])), None)
        if wrong and expected:
            findings.append((Verdict.FAIL, f"{gpu}, {first_difference(expected, wrong)}"))
        elif wrong:
            where = first_difference(own[0], wrong)
            findings.append((Verdict.UNDECIDED, f"no GPU repeats its results; {gpu}, {where}"))
        elif not agreed and own[0] != repeatable[0]:
            where = first_difference(repeatable[0], own[0])
            findings.append(
                (Verdict.UNDECIDED, f"the GPUs differ, with no majority; {gpu}, {where}")
            )
    return findings


def make_job(device: Any) -> Step:
    """A two-layer transformer in bf16 with Adam, and a TF32 and an FP8 product beside it."""
    import torch
    from torch import nn

    width, vocabulary, batch, length = 1024, 4096, 8, 512
    layers = [
        nn.TransformerEncoderLayer(
            width, 8, 4 * width, 0.1, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(2)
    ]
    model = nn.Sequential(nn.Embedding(vocabulary, width), *layers, nn.Linear(width, vocabulary))
    model.to(device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    has_fp8 = torch.version.cuda and torch.cuda.get_device_capability(device) >= (8, 9)
    torch.backends.cuda.matmul.allow_tf32 = True

    tensors: dict[str, Any] = {}
    for name, module in model.named_modules():
        module.register_forward_hook(
            lambda _module, _inputs, output, name=name: tensors.update(
                {f"{name or 'logits'} forward": output[0] if isinstance(output, tuple) else output}
            )
        )

    def step() -> Mapping[str, Any]:
        tensors.clear()
        tokens = torch.randint(vocabulary, (batch, length + 1), device=device)
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(tokens[:, :-1])
        losses = nn.functional.cross_entropy(
            logits.float().flatten(0, 1), tokens[:, 1:].flatten(), reduction="none"
        )
        optimiser.zero_grad()
        losses.mean().backward()
        tensors["loss"] = losses
        for name, parameter in reversed(list(model.named_parameters())):
            tensors[f"{name} gradient"] = parameter.grad
        optimiser.step()
        tensors.update({f"{name} update": value for name, value in model.named_parameters()})

        a, b = torch.randn(2, 2048, 2048, device=device)
        tensors["tf32 product"] = a @ b
        if has_fp8:
            one = torch.ones((), device=device)
            a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
            tensors["fp8 product"] = torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.float32)
        return tensors

    return step


def digest(tensor: Any) -> int:
    """A sum of the tensor's bytes with an odd weight each, so that any one wrong byte shows."""
    import torch

    words = tensor.detach().contiguous().view(-1).view(torch.uint8).long()
    weights = (2 * torch.arange(len(words), device=words.device) + 1) * 0x1E3779B97F4A7C15
    return int((words * (weights ^ (weights >> 32 << 1))).sum()) % 2**64


def run(job: Callable[[Any], Step], index: int, seed: int, steps: int) -> Digests:
    import torch

    with torch.cuda.device(index):
        torch.manual_seed(seed)
        step = job(torch.device("cuda", index))
        return tuple(
            (f"step {number}, {name}", digest(tensor))
            for number in range(steps)
            for name, tensor in step().items()
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--job", help="a Python file that defines make_job(device)")
    parser.add_argument("--gpus", type=int, help="how many GPUs PyTorch must see")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--runs", type=int, default=5, help="how often each GPU runs the steps")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.runs < QUORUM:
        parser.error(f"a vote needs at least one step and {QUORUM} runs")
    return arguments


def compare(arguments: argparse.Namespace) -> list[tuple[Verdict, str]]:
    # cuBLAS reads this once, and is not deterministic without it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    import torch

    torch.use_deterministic_algorithms(True)
    count = torch.cuda.device_count()
    if count == 0 or arguments.gpus not in (None, count):
        return [(Verdict.UNDECIDED, f"PyTorch sees {count} GPUs; check its build and environment")]
    job = runpy.run_path(arguments.job)["make_job"] if arguments.job else make_job

    by_model: dict[tuple[str, int], dict[str, list[Digests]]] = defaultdict(dict)
    for index in range(count):
        gpu = torch.cuda.get_device_properties(index)
        runs = [run(job, index, arguments.seed, arguments.steps) for _ in range(arguments.runs)]
        if not runs[0]:
            return [(Verdict.UNDECIDED, "the job's step returned no tensor")]
        by_model[gpu.name, gpu.multi_processor_count][f"GPU-{gpu.uuid}"] = runs
        overall = hash(tuple(value for _, value in runs[0])) % 2**64
        print(f"GPU-{gpu.uuid}: {len(runs[0])} tensors, digest {overall:016x}")

    findings = [finding for runs in by_model.values() for finding in judge(runs)]
    return findings or [(Verdict.PASS, f"{arguments.runs} runs agree on each of {count} GPUs")]


def main() -> int:
    findings = compare(parse_arguments())
    for verdict, text in findings:
        print(f"{verdict.name}: {text}")
    return max(verdict for verdict, _ in findings)


if __name__ == "__main__":
    sys.exit(main())
