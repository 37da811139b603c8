shoal_library(text
  SOURCES
    detokenizer.cpp stop_strings.cpp tokenizer.cpp utf8.cpp
    bpe/added_tokens.cpp bpe/alphabet.cpp bpe/decoder.cpp bpe/model.cpp bpe/normalizer.cpp bpe/oniguruma.cpp
    bpe/pattern.cpp bpe/pipeline.cpp bpe/post_processor.cpp bpe/pre_tokenizer.cpp bpe/tokenizer_file.cpp
  PUBLIC shoal_core
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
