shoal_library(models
  SOURCES
    chat_format.cpp common.cpp grid_images.cpp grid_model.cpp image_preparer.cpp model.cpp prompt_format.cpp registry.cpp
    cogvlm/cogvlm.cpp cogvlm/prompt.cpp cogvlm/vision.cpp
    cogwam/action_head.cpp cogwam/cogwam.cpp cogwam/config.cpp cogwam/dino.cpp cogwam/streams.cpp
    gemma3/gemma3.cpp
    llama/llama.cpp
    molmo/config.cpp molmo/crops.cpp molmo/molmo.cpp molmo/points.cpp molmo/prompt.cpp molmo/vision.cpp
    paddleocr_vl/paddleocr_vl.cpp
    qwen3_5/decoder.cpp qwen3_5/qwen3_5.cpp qwen3_5/vision.cpp
  PUBLIC shoal_image shoal_layers shoal_text)
