# Do losses that look at edges help?
preset: quick
loss: sobel_l1,diagonal_l1,corner_l1,unsharp_l1
