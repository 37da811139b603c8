shoal_library(eval
  SOURCES answers.cpp bootstrap.cpp dataset.cpp dataset_item.cpp evaluation.cpp fields.cpp finished_item.cpp
          hdf5_file.cpp latency_plot.cpp metric.cpp pointing.cpp report.cpp results.cpp summary.cpp
          text_scores.cpp vqa.cpp
  PUBLIC shoal_batch shoal_policy shoal_records
  PRIVATE shoal_image shoal_text HDF5::HDF5)
