shoal_library(batch
  SOURCES image_files.cpp journal.cpp lease.cpp migration.cpp origin.cpp progress.cpp resumable.cpp runner.cpp
          session_origin.cpp
  PUBLIC shoal_engine
  PRIVATE shoal_image shoal_text Threads::Threads)
