# Seconds. Shows that everything runs; its scores mean nothing.
preset: smoke
size: tiny
steps: 8
batch_size: 4
patch_size: 24
learning_rate: 1.0e-4
seeds: 2
validations: 2
validation_images: 1
test_data: builtin_smoke
trials: 6
