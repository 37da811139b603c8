# Each subfolder is a family, but for shared/.
shoal_library(models FOLDERS * PUBLIC shoal_engine)
