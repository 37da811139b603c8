shoal_library(records
  SOURCES delimited.cpp json_records.cpp python_literal.cpp record_file.cpp
  PUBLIC shoal_core
  PRIVATE shoal_text)
