# Each subfolder is a family, but for interface/ and shared/.
shoal_library(models FOLDERS * PUBLIC shoal_image shoal_layers shoal_text)
