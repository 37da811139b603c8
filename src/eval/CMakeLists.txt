shoal_library(eval
  SOURCES answers.cpp choice_reader.cpp dataset.cpp dataset_item.cpp diagram_labels.cpp evaluation.cpp fields.cpp
          finished_item.cpp hdf5_file.cpp intervals.cpp latency_plot.cpp metric.cpp molmo_scoring.cpp
          other_columns.cpp pointing.cpp reply_judge.cpp report.cpp results.cpp summary.cpp text_scores.cpp
          thinking.cpp vqa.cpp
  PUBLIC shoal_batch shoal_policy shoal_records
  PRIVATE shoal_image shoal_text HDF5::HDF5)
