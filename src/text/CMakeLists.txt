shoal_library(text
  FOLDERS bpe jinja
  PUBLIC shoal_base
  PRIVATE PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC)
