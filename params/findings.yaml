# The data and method of docs/findings.md. Add a study: -f params/studies/padding.yaml -f params/findings.yaml
preset: quick
tune: learning_rate
across: steps=150,600
seeds: 3
train_data: data/T91,data/BSDS200
exclude: 302003.jpg  # Set5's woman, at a larger size.
holdout: 6
validations: 1
test_data: data/Set14,data/Set5
protocols: "y"
metrics: psnr,three_ssim,diagonal_gap
precision: bf16
compile: true  # One compilation serves nearly all arms.
