shoal_library(engine PUBLIC shoal_check shoal_cluster shoal_models)
