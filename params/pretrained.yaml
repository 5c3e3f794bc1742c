# The first stage of `photo`, and the settings that `pretrained` builds on.
# T91 and BSDS200 are public; put them in data/, or pass -p train_data.
preset: quick
features: 48
blocks: 5
layers: 3
routing_iterations: 1
squash_constant: 0.2
steps: 10000
batch_size: 16
patch_size: 72
optimizer: Muon
optimizer_options: {weight_decay: 0.05, momentum: 0.95}
learning_rate: 2.5e-3
train_data: data/T91,data/BSDS200
exclude: 302003.jpg  # Set5's woman, at a larger size.
holdout: 6
validations: 10
