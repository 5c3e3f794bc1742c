# The main questions at two budgets. It goes after params/findings.yaml.
# Each rate was the best for its arm, in trials of 2,400 steps.
preset: quick
tune: null
across: steps=600,2400
learning_rate: 0.00707
arms:
  sobel_l1: {loss: sobel_l1, learning_rate: 0.01}
  l1+0.1*sobel: {loss: l1+0.1*sobel}
  three_psnr: {loss: three_psnr, learning_rate: 0.005}
  three_ssim: {loss: three_ssim}
  adaptive: {loss: adaptive, learning_rate: 0.0042}
  l1+3*fft: {loss: l1+3*fft}
  multi_scale: {variant: multi_scale, learning_rate: 0.005}
  partial_conv: {variant: partial_conv}
  uniform_routing: {variant: uniform_routing, learning_rate: 0.005}
  no_capsules: {variant: no_capsules, learning_rate: 0.00354}
  half the rate: {learning_rate: 0.00354}  # Not an idea. It shows how much the reused rates can matter.
