shoal_library(text
  SOURCES
    chat_template.cpp detokenizer.cpp otsl.cpp prompt_template.cpp sentencepiece.cpp stop_strings.cpp strings.cpp
    tokenizer.cpp tokenizer_settings.cpp utf8.cpp
    bpe/added_tokens.cpp bpe/alphabet.cpp bpe/decoder.cpp bpe/model.cpp bpe/normalizer.cpp bpe/oniguruma.cpp
    bpe/pattern.cpp bpe/pipeline.cpp bpe/post_processor.cpp bpe/pre_tokenizer.cpp bpe/tokenizer_file.cpp
    jinja/budget.cpp jinja/evaluator.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/globals.cpp
    jinja/lexer.cpp jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp jinja/predicates.cpp
    jinja/printing.cpp jinja/renderer.cpp jinja/strings.cpp jinja/value.cpp
  PUBLIC shoal_core
  PRIVATE PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC)
