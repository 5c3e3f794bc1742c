# The budget and data of docs/findings.md. Add a study: -f params/studies/padding.yaml -f params/findings.yaml
preset: quick
seeds: 6
steps: 600
batch_size: 16
patch_size: 48
optimizer: Adam
loss_learning_rate: 0.03
train_data: data/T91,data/BSDS200
exclude: 302003.jpg  # Set5's woman, at a larger size.
holdout: 6
validations: 2
test_data: data/Set14,data/Set5,data/Urban12
protocols: "y"
precision: bf16
compile: true  # One compilation serves nearly all arms.
