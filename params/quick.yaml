# The default: small models, minutes on a CPU. Its values are the defaults in srcaps_lib/config/.
preset: quick
