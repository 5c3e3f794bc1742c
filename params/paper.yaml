# The paper's sizes and schedule: 2000 epochs of DIV2K. Needs a GPU, and `srcaps download div2k benchmarks`.
preset: paper
size: paper
start: random
steps: 100000
batch_size: 16
patch_size: 128
optimizer: Adam
beta2: 0.999
learning_rate: 1.0e-4
schedule: halving
train_data: DIV2K
validation_data: DIV2K_valid
test_data: Set5,Set14,B100,Urban100
validations: 40
