# Do 3-PSNR and 3-SSIM help as losses?
preset: quick
loss: three_psnr,three_ssim,three_ssim_l1,three_ssim_adaptive
