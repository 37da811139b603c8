shoal_library(engine PUBLIC shoal_cluster shoal_models)
