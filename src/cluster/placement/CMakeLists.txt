shoal_library(placement PUBLIC shoal_weights)
