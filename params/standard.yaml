# The headline ablation in under an hour on two CPU cores.
preset: standard
steps: 3000
patch_size: 72
seeds: 6
trials: 32
