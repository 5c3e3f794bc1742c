# wdsr.yaml's EDSR again, at a rate at which its loss does not spike. It goes after params/findings.yaml.
preset: quick
model: edsr
scale: 2
features: 64
blocks: 1,3,5,8
learning_rate: 1.5e-3
steps: 2400
patch_size: 48
seeds: 1
tune: null
across: null
metrics: psnr
compile: auto
