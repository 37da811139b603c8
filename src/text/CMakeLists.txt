shoal_library(text
  FOLDERS bpe grammar jinja reply
  PUBLIC shoal_base
  PRIVATE PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC xgrammar)
