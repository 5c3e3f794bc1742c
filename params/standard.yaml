# The headline ablation in under an hour on two CPU cores.
preset: standard
steps: 3000
patch_size: 72
augmentation: colours  # Without it, the built-in pictures are used up by 1,200 steps.
seeds: 6
trials: 32
