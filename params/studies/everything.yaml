# Every loss and every variant against one control.
preset: quick
loss: [l2, adaptive, ssim, ms_ssim, sobel_l1, diagonal_l1, corner_l1, unsharp_l1,
  three_psnr, three_ssim, three_ssim_l1, three_ssim_adaptive]
variant: [multi_scale, interpolation_skip, partial_conv, edge_input, region_input, coordconv,
  uniform_routing, no_capsules]
