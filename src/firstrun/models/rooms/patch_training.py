"""Training the patch heads, which find objects from labels that speak only of whole frames.

The heads of all folds are trained side by side, as one wide linear layer on standardised tokens.
The tokens are streamed from the cache.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.arrays import Rows
from firstrun.engine.feed import Batch
from firstrun.engine.fitting import Stage
from firstrun.models.common.bank import Bank
from firstrun.models.common.branches import present
from firstrun.models.common.heads import zero_linear
from firstrun.models.common.learner import Learner, presence_loss
from firstrun.models.rooms.features import TrainingFeatures
from firstrun.models.rooms.model import PatchHead, log_mean_exp

# For AdamW. On `kinect`, a rate of 0.002 with a decay of 5 scores alike.
PATCH_LR = 0.004
PATCH_DECAY = 2.0
PATCH_EPOCHS = 25
PATCH_BATCH = 32
SAMPLED_FRAMES = 128  # At most so many frames give the tokens' mean and spread.


class PatchHeads(nn.Module):
    """A bank of patch heads for each input, on standardised tokens.

    Args:
        samples: each input's (frames, P, width) tokens, from which to take the mean and spread.
        heads: the number of heads for each input.
        prior: (O,) log-odds, from which the biases start.
    """

    def __init__(self, samples: Mapping[str, Tensor], heads: int, prior: Tensor) -> None:
        super().__init__()
        self.shape = (heads, len(prior))
        self.linears = nn.ModuleDict()
        for name, sample in samples.items():
            linear = zero_linear(sample.shape[2], heads * len(prior))
            linear.bias.data.copy_(prior.repeat(heads))
            self.linears[name] = linear

            tokens = sample.float()
            spread = tokens.std(dim=(0, 1)).nan_to_num(1).clamp(min=1e-3)
            self.register_buffer(f"{name}_mean", tokens.mean(dim=(0, 1)))
            self.register_buffer(f"{name}_spread", spread)

    def _for_raw_tokens(self, name: str) -> tuple[Tensor, Tensor]:
        """Return an input's weights and biases, with the standardisation folded into them.

        That is far less work than to standardise the tokens.
        """
        linear = self.linears[name]
        weight = linear.get_parameter("weight") / self.get_buffer(f"{name}_spread")
        bias = linear.get_parameter("bias") - weight @ self.get_buffer(f"{name}_mean")
        return weight, bias

    def forward(self, batch: Batch) -> Tensor:
        """Return (B, inputs, heads, O) logits, from each input's (B, P, width) tokens."""
        by_input = []
        for name in self.linears:
            weight, bias = self._for_raw_tokens(name)
            logits = F.linear(batch[name].float(), weight, bias)  # (B, P, heads * O)
            by_input.append(log_mean_exp(logits))
        return torch.stack(by_input, dim=1).unflatten(2, self.shape)

    def head(self, name: str, number: int) -> PatchHead:
        """Return one of an input's heads, as a module of its own that takes raw tokens."""
        weights, biases = self._for_raw_tokens(name)
        weight = weights.unflatten(0, self.shape)[number]
        bias = biases.unflatten(0, self.shape)[number]
        head = PatchHead(weight.shape[1], len(bias))
        head.linear.load_state_dict({"weight": weight, "bias": bias})
        return head


def fit_patch_heads(
    bank: Bank, features: TrainingFeatures, prior: Tensor
) -> list[dict[str, PatchHead]]:
    """Fit a patch head for each input that has tokens.

    Args:
        prior: (O,) log-odds of the objects.

    Returns:
        For each fold, and last for all frames, the heads under the keys of their tokens.
    """
    inputs = features.patch_inputs
    train_masks = bank.training.split.train_masks
    held_masks = bank.training.split.held_masks
    if not inputs:
        return [{} for _ in train_masks]

    frames = features.validation.frames
    heads = _fit(bank, "patches", frames, inputs, prior, train_masks, held_masks)
    if features.final is not features.validation:
        frames = features.final.frames
        [refitted] = _fit(
            bank, "patches-refit", frames, inputs, prior, train_masks[-1:], held_masks[-1:]
        )
        heads[-1] = refitted
    return heads


def _fit(
    bank: Bank,
    stage_name: str,
    features: Mapping[str, Rows],
    inputs: Sequence[str],
    prior: Tensor,
    train_masks: np.ndarray,
    held_masks: np.ndarray,
) -> list[dict[str, PatchHead]]:
    """Train each input's head for each row of the (heads, frames) masks."""
    is_usable = np.stack([present(features[name]) for name in inputs], axis=1)  # (frames, inputs)
    tokens = {}
    samples = {}
    for column, name in enumerate(inputs):
        key = f"{name}_patches"
        tokens[key] = features[key]
        samples[key] = _sample_tokens(features[key], is_usable[:, column] & train_masks[-1])

    network = PatchHeads(samples, len(train_masks), prior)
    learner = Learner(network, presence_loss, PATCH_LR, PATCH_DECAY)
    stage = Stage(stage_name, min(PATCH_EPOCHS, bank.epochs))
    bank.train(stage, learner, tokens, train_masks, held_masks, PATCH_BATCH, is_usable)

    network.cpu()
    heads = []
    for number in range(len(train_masks)):
        heads.append({key: network.head(key, number) for key in tokens})
    return heads


def _sample_tokens(tokens: Rows, mask: np.ndarray) -> Tensor:
    """Return the tokens of some of the marked frames, at even steps; or else of the first frame."""
    rows = np.flatnonzero(mask) if mask.any() else np.arange(1)
    step = len(rows) // SAMPLED_FRAMES + 1
    return torch.from_numpy(tokens[rows[::step]])
