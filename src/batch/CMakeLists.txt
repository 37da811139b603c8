shoal_library(batch
  SOURCES journal.cpp lease.cpp origin.cpp progress.cpp runner.cpp session_origin.cpp
  PUBLIC shoal_engine
  PRIVATE shoal_image shoal_text Threads::Threads)
