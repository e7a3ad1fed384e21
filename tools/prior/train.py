"""Train the network of the learned prior on painted heads, on a CPU.

    python tools/prior/train.py LABEL_MAPS WORK --until STEP [--cool-from STEP] [--resume FILE]

LABEL_MAPS is data/training_label_maps of https://github.com/BBillot/SynthSeg. Each step's example
follows from the seed and the step's number. Stop the script at any time: the same command goes on
from WORK/checkpoint.pt. WORK/weights.npz is the result so far.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from examples import random_example
from label_maps import read_heads
from loss import loss_of
from materials import CLASSES
from muon import Muon
from network import Network
from threadpoolctl import threadpool_limits

SEED = 0
MUON_RATE, ADAM_RATE = 0.009, 0.002
WARM_UP_STEPS, STEPS_PER_SAVE = 60, 100
AVERAGED_STEPS = 300
"""The result is a running average of the weights, so it is usable before the rate has cooled."""


class Training:
    """The network, its optimisers and its average, at some step."""

    def __init__(self):
        torch.manual_seed(SEED)
        self.network, self.average, self.step, self.first_step = Network(), Network(), 0, 0
        named = dict(self.network.named_parameters())
        hidden = [name for name in named if named[name].ndim > 1 and "output" not in name]
        self.muon = Muon([named.pop(name) for name in hidden], MUON_RATE)
        self.adam = torch.optim.Adam(named.values(), ADAM_RATE, (0.9, 0.99), fused=True)

    def advance(self, heads, cooling):
        """Take one step, at `cooling` times the full rate. Returns the loss and each Dice."""
        rng = np.random.default_rng([SEED, self.step])
        loss, dice = loss_of(self.network, random_example(rng, heads), rng)
        self.network.zero_grad()
        loss.backward()
        # One odd example must not steer the momentum for many steps.
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1, error_if_nonfinite=True)
        self.step += 1
        warmth = min(1, (self.step - self.first_step) / WARM_UP_STEPS)
        for optimiser, rate in ((self.muon, MUON_RATE), (self.adam, ADAM_RATE)):
            optimiser.param_groups[0]["lr"] = rate * warmth * cooling
            optimiser.step()
        with torch.no_grad():
            for mean, now in zip(self.average.parameters(), self.network.parameters(), strict=True):
                mean.lerp_(now, max(1 / AVERAGED_STEPS, min(1, 10 / self.step)))
        return [loss.item(), *dice.tolist()]

    def _parts(self):
        return {name: getattr(self, name) for name in ("network", "average", "muon", "adam")}

    def save(self, work):
        """Write the checkpoint and the weights, each all or nothing."""
        states = {name: part.state_dict() for name, part in self._parts().items()}
        torch.save({**states, "steps": (self.step, self.first_step)}, work / "draft.pt")
        (work / "draft.pt").replace(work / "checkpoint.pt")
        weights = {name: array.half().numpy() for name, array in states["average"].items()}
        np.savez_compressed(work / "draft.npz", step=self.step, **weights)
        (work / "draft.npz").replace(work / "weights.npz")

    def restore(self, checkpoint):
        """Go on exactly where a checkpoint was written."""
        states = torch.load(checkpoint)
        self.step, self.first_step = states["steps"]
        for name, part in self._parts().items():
            part.load_state_dict(states[name])

    def start_from(self, weights):
        """Go on from saved weights. The optimisers start anew."""
        for network in (self.network, self.average):
            self.step = self.first_step = load_weights(network, weights)


def load_weights(network, path):
    """Put saved weights into a network, and return the number of steps that made them."""
    arrays = dict(np.load(path))
    step = int(arrays.pop("step"))
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("label_maps", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the checkpoint and the weights")
    parser.add_argument("--until", type=int, required=True, help="the last step")
    parser.add_argument("--cool-from", type=int, help="from this step, the rate falls to 0")
    parser.add_argument("--resume", type=Path, help="weights to go on from, if WORK is new")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    threadpool_limits(1, "blas")
    heads, training = read_heads(options.label_maps, options.work / "heads"), Training()
    if (checkpoint := options.work / "checkpoint.pt").exists():
        training.restore(checkpoint)
    elif options.resume:
        training.start_from(options.resume)
    cooling_steps = options.until - options.cool_from if options.cool_from is not None else 1
    print("step, CPU s, loss; Dice on painted heads:", *CLASSES, flush=True)
    figures = []
    while (left := options.until - training.step) > 0:
        figures.append(training.advance(heads, min(1, left / cooling_steps)))
        if training.step % STEPS_PER_SAVE == 0 or left == 1:
            training.save(options.work)
            loss, *dice = np.ma.masked_invalid(figures).mean(axis=0).filled(0)
            scores = (f"{100 * value:2.0f}" for value in dice)
            print(f"{training.step} {time.process_time():.0f} {loss:.3f};", *scores, flush=True)
            figures = []


if __name__ == "__main__":
    main()
