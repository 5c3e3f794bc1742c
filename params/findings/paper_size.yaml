# The paper's own network, beside plain convolutions and EDSR. It goes after params/findings.yaml, and needs a GPU.
preset: quick
variant: no_capsules
size: paper
steps: 6000
seeds: 2
learning_rate: 8.1e-4
arms:
  edsr: {model: edsr, learning_rate: 2.6e-3}
batch_size: 16
patch_size: 128
augmentation: colours  # The run sees each pixel dozens of times.
tune: null
across: null
validations: 6
protocols: y,rgb
metrics: psnr,ssim
