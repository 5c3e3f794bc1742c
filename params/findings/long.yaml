# The main questions at length. It goes after params/findings.yaml.
# The rates are those of shorter.yaml.
preset: quick
steps: 9600
tune: null
across: null
learning_rate: 0.00707
arms:
  sobel_l1: {loss: sobel_l1, learning_rate: 0.01}
  three_psnr: {loss: three_psnr, learning_rate: 0.005}
  three_ssim: {loss: three_ssim}
  adaptive: {loss: adaptive, learning_rate: 0.0042}
  l1+3*fft: {loss: l1+3*fft}
  multi_scale: {variant: multi_scale, learning_rate: 0.005}
  partial_conv: {variant: partial_conv}
  uniform_routing: {variant: uniform_routing, learning_rate: 0.005}
  no_capsules: {variant: no_capsules, learning_rate: 0.00354}
