"""Random numbers that follow from a seed and a name, so that what one arm adds cannot shift what both draw."""

import hashlib
import json
import random

import numpy as np
import torch


def seed_for(*names: object) -> int:
    return int(hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8], 16)


def seed_generators(seed: int) -> None:
    """Code may draw from Python, NumPy or torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


def seed_for_step(seed: int | None, step: int, part: str) -> None:
    """Gives one part of one step its own numbers, which a resumed run draws too. Without a seed it does nothing."""
    if seed is not None:
        seed_generators(seed_for(seed, step, part))
