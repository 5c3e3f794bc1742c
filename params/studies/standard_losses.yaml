# The usual alternatives to L1, with the paper's own choice.
preset: quick
loss: l2,adaptive,ssim,ms_ssim
