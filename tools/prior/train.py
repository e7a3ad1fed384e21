"""Train one network of the learned prior on painted heads, on a CPU or a GPU.

    python tools/prior/train.py NETWORK LABEL_MAPS WORK --until STEP [--cool-from STEP]

LABEL_MAPS is data/training_label_maps of https://github.com/BBillot/SynthSeg. Each example follows
from the seed and its number. Stop the script at any time: the same command goes on from
WORK/NETWORK.npz, which is also the result so far.
"""

import argparse
import os
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from examples import close_view, wide_view
from label_maps import read_heads
from loss import RANDOM_NUMBERS, locator_loss, segmenter_loss
from muon import Muon
from network import Locator, Segmenter
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

SEED = 0
MUON_RATE, ADAM_RATE = 0.005, 0.001
WARM_UP_STEPS, SECONDS_PER_SAVE = 1000, 20
AVERAGED_STEPS = 300
"""The result is a running average of the weights, so it is usable before the rate has cooled."""
_STEPS_BEFORE_RECORDING = 3


class Task(NamedTuple):
    """Painting costs more than learning on a GPU, so batches are drawn from the last examples."""

    network: type
    example: Callable
    loss: Callable
    batch: int
    kept: int = 512
    """How many of the last examples a batch is drawn from. Each step paints one more."""


TASKS = {
    "locator": Task(Locator, wide_view, locator_loss, batch=32, kept=8192),
    "segmenter": Task(Segmenter, close_view, segmenter_loss, batch=8),
}


class Examples(torch.utils.data.Dataset):
    """All examples of a task, by their number."""

    def __init__(self, task, heads):
        self.task, self.heads = task, heads

    def __getitem__(self, number):
        example = self.task.example(np.random.default_rng([SEED, number]), self.heads)
        return type(example)(*(np.float32(v) if isinstance(v, float) else v for v in example))


class Training:
    """A network with its optimisers and its average. A step reads only tensors that stay put."""

    def __init__(self, task, device, file):
        torch.manual_seed(SEED)
        self.task, self.file, self.network = task, file, task.network()
        self.first_step = load_weights(self.network, file) if file.exists() else 0
        self.network.to(device, memory_format=torch.channels_last_3d)
        self.average = deepcopy(self.network)
        named = dict(self.network.named_parameters())
        hidden = [name for name in named if named[name].ndim > 1 and "output" not in name]
        self.rates = [torch.zeros((), device=device) for _ in range(2)]
        self.is_gpu = device == "cuda"
        self.optimisers = (
            Muon([named.pop(name) for name in hidden], self.rates[0]),
            torch.optim.Adam(
                named.values(), self.rates[1], (0.9, 0.99), fused=True, capturable=self.is_gpu
            ),
        )
        self.random = torch.zeros(task.batch, RANDOM_NUMBERS, device=device)
        self.chosen = torch.zeros(task.batch, dtype=torch.long, device=device)
        self.kept, self.graph, self.figures = None, None, None

    def advance(self, step, new, rate):
        """Keep the `new` example, and take one step at `rate` times the full learning rate."""
        task, done = self.task, step - self.first_step
        if self.kept is None:
            empty = (a.new_zeros(task.kept, *a.shape[1:], device=self.random.device) for a in new)
            self.kept = type(new)(*empty)
        for kept, own in zip(self.kept, new, strict=True):
            kept[done % task.kept].copy_(own[0], non_blocking=True)
        rng = np.random.default_rng([SEED, step, 1])
        chosen = rng.integers(min(done + 1, task.kept), size=task.batch)
        self.chosen.copy_(torch.from_numpy(chosen))
        self.random.copy_(torch.from_numpy(rng.random(self.random.shape, np.float32)))
        for own, full in zip(self.rates, (MUON_RATE, ADAM_RATE), strict=True):
            own.fill_(full * rate * min(1, (done + 1) / WARM_UP_STEPS))
        if self.is_gpu and done == _STEPS_BEFORE_RECORDING:
            # Python would take longer to start a step's many kernels than the GPU to run them.
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._step()
        self.graph.replay() if self.graph else self._step()

    def _step(self):
        batch = type(self.kept)(*(kept[self.chosen] for kept in self.kept))
        self.network.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self.is_gpu, cache_enabled=False):
            loss, figures = self.task.loss(self.network, batch, self.random)
        loss.backward()
        # One odd batch must not steer the momentum for many steps.
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        for optimiser in self.optimisers:
            optimiser.step()
        with torch.no_grad():
            now, means = list(self.network.parameters()), list(self.average.parameters())
            for mean, own in zip(means, now, strict=True):
                mean.lerp_(own, 1 / AVERAGED_STEPS)
            figures = torch.cat([torch.stack([loss, loss / loss])[:, None], figures], dim=1)
            self.figures = figures if self.figures is None else self.figures.add_(figures)

    def save(self, step):
        """Write the weights, all or nothing, and return the mean figures since the last time."""
        sums, counts = self.figures.cpu().numpy().copy()
        self.figures.zero_()
        if not np.isfinite(sums).all():
            raise FloatingPointError("The loss is not finite. The last saved weights are kept.")
        weights = {name: a.cpu().numpy().copy() for name, a in self.average.state_dict().items()}
        np.savez(draft := self.file.with_suffix(".draft.npz"), step=step, **weights)
        draft.replace(self.file)
        return sums / counts.clip(1)


def load_weights(network, path):
    """Put saved weights into a network, and return the number of steps that made them."""
    arrays = dict(np.load(path))
    step = int(arrays.pop("step"))
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("network", choices=TASKS)
    parser.add_argument("label_maps", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the weights and the prepared maps")
    parser.add_argument("--until", type=int, required=True, help="the last step")
    parser.add_argument("--cool-from", type=int, help="from this step, the rate falls to 0")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--painters", type=int, default=max(os.cpu_count() - 1, 1))
    parser.add_argument("--kept", type=int, help="examples to draw from; 5.5 MB each if close")
    options = parser.parse_args()
    start, task = time.monotonic(), TASKS[options.network]
    task = task._replace(kept=options.kept or task.kept)
    threadpool_limits(1, "blas")
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    heads = read_heads(options.label_maps, options.work / "heads", 2 * options.painters)
    if options.device == "cuda":  # steps cannot be recorded after work on the default stream
        torch.cuda.set_stream(torch.cuda.Stream())
    training = Training(task, options.device, options.work / f"{options.network}.npz")
    steps = range(training.first_step, options.until)
    loader = DataLoader(
        Examples(task, heads),
        sampler=steps,
        num_workers=options.painters,
        pin_memory=training.is_gpu,
        prefetch_factor=6,
    )
    cooling_steps = options.until - options.cool_from if options.cool_from is not None else 1
    saved = start
    for step, new in zip(steps, loader, strict=True):
        training.advance(step, new, min(1, (options.until - step) / cooling_steps))
        if time.monotonic() - saved > SECONDS_PER_SAVE or step == steps[-1]:
            (loss, *parts), saved = training.save(step + 1), time.monotonic()
            parts = (f"{100 * part:2.0f}" for part in parts)
            print(f"Step {step + 1}, {saved - start:.0f} s, loss {loss:.3f}:", *parts, flush=True)


if __name__ == "__main__":
    main()
